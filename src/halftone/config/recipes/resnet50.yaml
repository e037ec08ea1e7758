# ResNet-50 for small images, with a one-cycle schedule.
network:
  name: resnet
  stem: cifar
epochs: 50
batch_size: 32
image_size: 32
optimizer:
  name: sgd
  lr: 0.8
  momentum: 0.95
  weight_decay: 0.0001
schedule:
  name: one_cycle
normalize:
  mean: [0.4914, 0.4822, 0.4465]
  std: [0.2023, 0.1994, 0.201]
quick:
  width: 0.125
  epochs: 2
  batch_size: 64
  network:
    zero_last_norm: true
    dropped_strides: 1
  optimizer:
    lr_scale: 0.125
  augment:
    padding: 1
