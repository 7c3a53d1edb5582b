# The recipe for your own LiDAR logs: the rigid estimator labels them once, looking both ways in time, and the
# shipped SweepFlow is fine-tuned on those labels. Set data.raw to a log, or to a folder of logs.
output: runs/improved
data:
  name: sweeps
  teacher: rigid
  holdout: 20 # Pairs for the closing report.
  generated: 60 # On a few short logs alone, the network forgets more than it learns.
sampling:
  name: tiles
  options: {tiles: 2}
augmentation:
  zoom: 0.15
model:
  name: sweep_flow
loss:
  kind: tiles # `pseudo` is the paper's loop, with the labels below.
labels:
  walk: {steps: infinite}
  densify: {seeds: 768}
optimizer:
  rate: 1e-3
  schedule: cosine
  warmup_steps: 100
  weight_decay: 0
  beta2: 0.99
  clip_norm: 1
train:
  init_from: shipped
  steps: 6000
  batch_size: 8
  log_every: 100
  checkpoint_every: 1000
validation:
  every: 1000
  pairs: 16
