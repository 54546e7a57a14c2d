# Set-C (ABCADEAFGAHIAJK), Abnormal: four faults for each key, between clear phases.
pattern: set-c
keys: 20
rate: 1000  # records a second, of all keys together
seed: 1
phases:
  - {subset: clear, steps: 1200}  # long enough to train on
  - {subset: abnormal, steps: 20, fault: shuffle}
  - {subset: clear, steps: 430}
  - {subset: abnormal, steps: 20, fault: stuck}
  - {subset: clear, steps: 430}
  - {subset: abnormal, steps: 20, fault: reverse}
  - {subset: clear, steps: 430}
  - {subset: abnormal, steps: 20, fault: foreign}
  - {subset: clear, steps: 430}
