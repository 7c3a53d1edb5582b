# The paper's FlyingThings3D recipe, as published. Set data.raw to your download.
output: runs/ft3d_s
data:
  name: ft3d_s
sampling:
  points: 8192
labels:
  cost: {normal_weight: 1, color_weight: 0}
  walk: {steps: 5}
loss:
  kind: pseudo
  reduction: sum
  scale: 0.02
  cycle_after_epoch: 200
optimizer:
  rate: 1e-3
  decay: 0.7
  decay_epochs: 40
  min_rate: 1e-5
  weight_decay: 1e-4
train:
  epochs: 500
  batch_size: 8
