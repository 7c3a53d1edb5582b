# The paper's labels on generated scenes, in a few minutes and with no download.
output: runs/quickstart
data:
  name: synthetic
sampling:
  points: 1024
augmentation:
  mirror: 0.5
  turn: 10
  zoom: 0.15
  shift: [0.5, 0.1, 0.05]
model:
  centres: [192, 192, 48, 16]
  radii: [1, 2, 4, 15]
  ball_sizes: [6, 6, 8, 16]
  nearest_offsets: true
  set_conv_widths: [[24, 32], [48], [96, 96], [128, 128]]
  embedding_neighbours: 8
  embedding_widths: [48, 48]
  upconv_neighbours: 4
  upconv_widths: [[], [96], []]
  merge_widths: [[128], [96], [64]]
  propagation_widths: [16]
  head_width: 16
  passes: 4
  static_tolerance: 0.1
optimizer:
  rate: 5e-3
  schedule: cosine
  warmup_steps: 50
  weight_decay: 1e-5
train:
  steps: 1000
  batch_size: 8
  log_every: 50
validation:
  pairs: 16
  final_test: true
