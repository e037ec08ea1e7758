# VGG-16 without BatchNorm, as published for ImageNet on eight devices.
network:
  name: vgg
  batch_norm: false
  dropout: 0.5
  conv_init: kaiming
epochs: 150
batch_size: 256
image_size: 224
drop_last: true
optimizer:
  name: sgd
  lr: 0.01
  weight_decay: 0.0001
  no_decay: [bias]
schedule:
  name: cosine
  per: epoch
loss:
  smoothing: 0.1
  smoothing_over: others
  scale: 1024
augment:
  crop: resized
evaluation:
  batch_size: 64
  resize_ratio: 1.143
  squash: true
quick:
  width: 0.25
  epochs: 4
  batch_size: 32
  clip_norm: 2
  augment:
    min_area: 0.7
