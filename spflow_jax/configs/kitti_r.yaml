# The paper's KITTI raw recipe, as published. Set data.raw to your download.
output: runs/kitti_r
data:
  name: kitti_r
sampling:
  points: 2048
  centre: true
  divide_by: 1.2
labels:
  cost: {normal_weight: 1, color_weight: 1}
  walk: {steps: infinite}
loss:
  kind: pseudo
  reduction: mean
optimizer:
  rate: 1e-3
  decay: 0.7
  decay_epochs: 10
  min_rate: 1e-5
  weight_decay: 1e-4
train:
  epochs: 500
  batch_size: 16
