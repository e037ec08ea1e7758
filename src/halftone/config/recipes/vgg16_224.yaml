# VGG-16 with BatchNorm as published for CIFAR-10: images are enlarged to 224 px.
network:
  name: vgg
epochs: 70
batch_size: 64
image_size: 224
enlarge: true
drop_last: true
optimizer:
  name: sgd
  lr: 0.1
  weight_decay: 0.0005
  no_decay: [norm, bias]
schedule:
  name: warmup_quadratic
  epochs: 70
  warmup_epochs: 5
normalize:
  mean: [0.4914, 0.4822, 0.4465]
  std: [0.2023, 0.1994, 0.201]
evaluation:
  batch_size: 64
quick:
  width: 0.125
  epochs: 2
  image_size: 64
  optimizer:
    lr_scale: 0.3
