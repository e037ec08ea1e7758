# airbench94 with Muon. The SGD learning rates are for a mean loss over 2,000 images.
network:
  name: speedrun
epochs: 8
batch_size: 2000
image_size: 32
drop_last: true
init:
  identity: true
  whitening_images: 5000
optimizer:
  name: muon
  lr: 0.24
  momentum: 0.6
  head_lr: 1340
  other_lr: 106
  lr_batch_size: 2000
  sgd_decay_per_step: 0.004
schedule:
  name: linear
loss:
  smoothing: 0.2
augment:
  padding: 2
  pad_mode: reflect
  flip: alternating
normalize:
  mean: [0.4914, 0.4822, 0.4465]
  std: [0.247, 0.2435, 0.2616]
evaluation:
  tta: mirror_shift
quick:
  width: 0.375
  epochs: 4
  batch_size: 200
