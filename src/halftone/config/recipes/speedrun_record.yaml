# The CIFAR-10 records' recipe. The SGD learning rates are for a mean loss over 1,536 images.
network:
  name: speedrun
  activation: silu
  norm_momentum: 0.4434
  lean_pooling: true
epochs: 9
batch_size: 1536
image_size: 32
drop_last: true
average_decay: 0.9
average_from_epoch: 8.375
phases:
- {from_epoch: 0, image_size: 24, batch_size: 1536}
- {from_epoch: 3, image_size: 28, batch_size: 1536}
- {from_epoch: 6, image_size: 32, batch_size: 1536}
init:
  identity: true
  whitening_images: 5000
  whitening_bias_epochs: 0.2
optimizer:
  name: muon
  lr: 0.2255
  momentum: 0.655
  head_lr: 832
  other_lr: 88
  lr_batch_size: 1536
  sgd_momentum: 0.825
  sgd_decay_per_step: 0.0016
schedule:
  name: linear
  until_epoch: 8.5
  floor: 0.05
loss:
  smoothing: 0.09
augment:
  padding: 2
  pad_mode: reflect
  flip: alternating
  brightness: 0.075
  contrast: 0.13
normalize:
  mean: [0.4914, 0.4822, 0.4465]
  std: [0.247, 0.2435, 0.2616]
evaluation:
  batch_size: 500
  tta: mirror_shift
  tta_below: 0.8
quick:
  width: 0.375
  epochs: 4
  batch_size: 200
