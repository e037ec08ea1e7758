# ResNeXt-29 4x64d with Adam at a constant learning rate.
network:
  name: resnext
epochs: 10
batch_size: 128
image_size: 32
optimizer:
  name: adam
  lr: 0.01
  weight_decay: 0.0005
schedule:
  name: constant
normalize:
  mean: [0.4914, 0.4822, 0.4465]
  std: [0.2023, 0.1994, 0.201]
quick:
  network:
    stem_kernel: 3  # 1 is unstable on grey images
  width: 0.0625
  epochs: 2
  batch_size: 48
  schedule:
    name: linear
    warmup_epochs: 0.2
  augment:
    padding: 1
