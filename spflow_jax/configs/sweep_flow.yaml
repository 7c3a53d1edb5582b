# The recipe of the shipped SweepFlow: from scratch, on generated logs that the rigid estimator labels.
extends: improved
output: runs/sweep_flow
data:
  name: drives
  scenes: 120
  holdout: 0
  generated: 0
optimizer:
  rate: 4e-3
train:
  init_from: null
