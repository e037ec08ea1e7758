# A small network that learns from a teacher, on labelled and unlabelled photos. Any timm model may replace it.
teacher: probe
network:
  name: pretrained
  model: timm/mobilenetv4_conv_small.e2400_r224_in1k@331fb803779522b685cf942e15f914fb6741c1eb
  head: fitted
  frozen: 0.25
epochs: 40
batch_size: 32
drop_last: true
image_size: 192
enlarge: true
fit: auto
clip_norm: 1
optimizer:
  name: adamw
  lr: 0.0001
  # BatchNorm's statistics follow the data, so they absorb a larger step.
  batch_norm_lr_scale: 5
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
