# For clouds that are not whole LiDAR sweeps: the rigid estimator labels each pair once, and the shipped slim
# FlowNet3D is fine-tuned on those labels. Set data.raw to a folder of scans.
output: runs/slim
data:
  name: folder
  teacher: rigid
sampling:
  points: 4096
augmentation:
  mirror: 0.5
  turn: 20
  zoom: 0.15
  shift: [0.5, 0.1, 0.05]
  tilt: [0.2, 0.3, 1.0]
  prewarp: 0.6
model:
  centres: [384, 384, 96, 24]
  radii: [0.8, 1.5, 3, 15]
  ball_sizes: [8, 6, 8, 24]
  nearest_offsets: true
  set_conv_widths: [[24, 32], [48], [96, 96], [128, 128]]
  embedding_neighbours: 8
  embedding_widths: [48, 48]
  upconv_neighbours: 4
  upconv_widths: [[], [96], []]
  merge_widths: [[128], [96], [64]]
  propagation_widths: [16]
  head_width: 16
  passes: 8
  static_tolerance: 0.1
labels:
  refiner: rigid # Used with loss.kind=pseudo, which makes labels in the step instead.
loss:
  kind: teacher
optimizer:
  rate: 1e-3 # From scratch, with train.init_from=null, use 5e-3.
  schedule: cosine
  warmup_steps: 100
  weight_decay: 1e-5
train:
  init_from: shipped
  steps: 3000
  batch_size: 8
  log_every: 100
  checkpoint_every: 1000
validation:
  every: 1000
  pairs: 16
