# ResNet-50 with progressive resizing.
network:
  name: resnet
  zero_last_norm: true
  head_init: normal
epochs: 28
batch_size: 1792
image_size: 288
phases:
- {from_epoch: 0, image_size: 128, batch_size: 1792, min_area: 0.08}
- {from_epoch: 13, image_size: 224, batch_size: 768, min_area: 0.087}
- {from_epoch: 25, image_size: 288, batch_size: 400, min_area: 0.5, rectangular: true}
optimizer:
  name: sgd
  lr: 1
  lr_batch_size: 1792
  weight_decay: 0.0001
  no_decay: [norm]
schedule:
  name: piecewise
  epochs: 28
  ramps:
  - {until_epoch: 7, start: 1, end: 2}
  - {until_epoch: 13, start: 2, end: 0.25}
  - {until_epoch: 22, start: 1, end: 0.1}
  - {until_epoch: 25, start: 0.1, end: 0.01}
  - {until_epoch: 28, start: 0.01, end: 0.001}
augment:
  crop: resized
evaluation:
  batch_size: 64
  resize_ratio: 1.14
stop:
  metric: top5
  target: 0.93
  extra_epochs: 92
quick:
  width: 0.25
  epochs: 5
  batch_size: 64
  network:
    dropped_strides: 0
  phases:
  - {from_epoch: 0, image_size: 176, batch_size: 64, min_area: 0.6}
  - {from_epoch: 13, image_size: 240, batch_size: 56, min_area: 0.6}
  - {from_epoch: 25, image_size: 288, batch_size: 48, min_area: 0.7, rectangular: true}
  stop:
    target: null
