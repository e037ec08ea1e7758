dataset: photos
variants:
- tiny
precision: fp32
preset: quick
epochs: 10
batch_size:
width:
limit: 101
seed: 0
extra_seeds: []
compare_precisions: []
training:
  lr:
  weight_decay:
  balance:
  metric:
  patience:
  fit:
  flip:
  rotate:
  randaugment:
  erase:
  accumulation:
  clip_norm:
  average_decay:
  smoothing:
  mixup:
  cutmix:
data:
  val_fraction: 0.25
  test_fraction: 0.2
  split_seed: 0
  split_method: auto
  copies: altered
  image_size:
  stored_size: 352
  storage: auto
  value_range:
  on_bad_image: fail
  labels_from: auto
  labels_file:
  labels_encoding:
  file_column:
  label_column:
  group_column:
  label_separator:
  uncertain: fail
  unlabelled:
  task: auto
  exclude: []
  corrections:
audit:
  enabled: false
  recipe: probe
runtime:
  device: cpu
  workers: 1
  launcher: local
  compile: auto
  cuda_graphs: true
  deterministic: false
  snapshot_every:
  snapshot_keep: 3
  checkpoint_seconds: 120
  log_every: 20
  resident_mb: auto
  loader_processes: auto
  profile: false
  profile_operators: false
  ray:
    address:
    storage:
    max_failures: 3
    cores:
review:
  margin: 0.5
recipes:
  tiny:
    network:
      name: speedrun
      channels:
      - 16
      - 16
    epochs: 3
    batch_size: 16
    image_size: 28
    optimizer:
      name: sgd
      lr: 0.5
      weight_decay: 0.0001
    schedule:
      name: one_cycle
