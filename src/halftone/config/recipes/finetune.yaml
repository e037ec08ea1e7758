# Goes on from the probe's head, and trains the backbone too.
network:
  name: pretrained
  model: facebook/dinov2-small@ed25f3a31f01632728cabb09d1542f84ab7b0056
  head: fitted
  frozen: 0.3
epochs: 10
batch_size: 16
image_size: 224
enlarge: true
fit: auto
optimizer:
  name: adamw
  lr: 0.00015
  # BatchNorm's statistics stay frozen, so they no longer absorb a step that is too large.
  batch_norm_lr_scale: 0.25
  layer_decay: 0.8
  head_lr_scale: 2
  weight_decay: 0.01
  no_decay: [norm, bias]
schedule:
  name: cosine
  warmup_epochs: 1
augment:
  crop: resized
  min_area: 0.5
evaluation:
  batch_size: 32
  resize_ratio: 1
quick:
  epochs: 4
  augment:
    min_area: 0.6
