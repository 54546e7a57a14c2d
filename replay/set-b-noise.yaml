# Set-B (ABCDEFGHIJKLMNO), Noise: no fault, so any alert is false.
pattern: set-b
keys: 20
rate: 1000  # records a second, of all keys together
seed: 1
phases:
  - {subset: noise, steps: 3000}
