output: runs/improved
data:
  name: folder
  teacher: rigid
sampling:
  points: 2048
augmentation:
  mirror: 0.5
  turn: 20
  zoom: 0.15
  shift: [0.7, 0.2, 0.05]
  tilt: [0.2, 0.3, 1.0]
  prewarp: 0.5
model:
  centres: [256, 256, 64, 16]
  radii: [1, 2, 4, 12]
  ball_sizes: [8, 4, 8, 16]
  down_widths: [[16, 32], [32], [64, 96], [128, 128]]
  embedding_neighbours: 12
  embedding_widths: [48, 48]
  up_neighbours: 4
  up_widths: [[], [64], []]
  merge_widths: [[96], [96], [64]]
  spread_widths: [32]
  head_width: 32
  passes: 8
loss:
  kind: teacher
optimizer:
  rate: 3e-3
  schedule: cosine
  warmup_steps: 100
  weight_decay: 1e-5
train:
  steps: 8000
  batch_size: 8
  log_every: 100
  checkpoint_every: 1000
validation:
  pairs: 16
