# Set-C (ABCADEAFGAHIAJK), Abnoise: four faults for each key, all under noise.
pattern: set-c
keys: 20
rate: 1000  # records a second, of all keys together
seed: 1
phases:
  - {subset: noise, steps: 1200}  # long enough to train on
  - {subset: abnoise, steps: 20, fault: shuffle}
  - {subset: noise, steps: 430}
  - {subset: abnoise, steps: 20, fault: stuck}
  - {subset: noise, steps: 430}
  - {subset: abnoise, steps: 20, fault: reverse}
  - {subset: noise, steps: 430}
  - {subset: abnoise, steps: 20, fault: foreign}
  - {subset: noise, steps: 430}
