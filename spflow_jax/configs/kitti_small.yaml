# The paper's labels on your own LiDAR sweeps, sized for a laptop. Set data.raw to a folder of sweeps.
output: runs/kitti_small
data:
  name: folder
sampling:
  points: 1024
augmentation:
  reverse: 0.5
  mirror: 0.5
  turn: 10
  shift: [1.0, 0.2, 0.05]
  tilt: [0, 0.3, 1.5]
model:
  centres: [256, 128, 32, 8]
  radii: [1, 2, 4, 8]
  ball_sizes: [8, 8, 8, 8]
  set_conv_widths: [[16, 32], [32, 64], [64, 128], [128, 256]]
  embedding_neighbours: 16
  embedding_widths: [64, 64, 64]
  upconv_neighbours: 4
  upconv_widths: [[], [64, 128], [64, 128]]
  merge_widths: [[128], [128], [128]]
  propagation_widths: [64]
  head_width: 64
labels:
  walk: {steps: infinite}
optimizer:
  rate: 2e-3
  schedule: cosine
  warmup_steps: 100
  weight_decay: 1e-5
train:
  steps: 8000
  batch_size: 8
  log_every: 50
validation:
  pairs: 16
