# VGG-16 with BatchNorm on small images, without enlarging them.
network:
  name: vgg
epochs: 70
batch_size: 64
image_size: 32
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
quick:
  width: 0.25
  epochs: 3
  optimizer:
    lr_scale: 0.3
  augment:
    padding: 1
