# Every key is described in docs/parameters.md. `halftone check` validates this file.
dataset: data/sources/sample.yaml
variants:
- resnext29
- fast_resnet
- resnet50
- vgg16
- proxyless
- speedrun
precision: auto  # auto, bf16, fp16, tf32 or fp32
preset: quick  # quick lays each recipe's `quick` block over it; full is the recipe as published
epochs:       # empty is each recipe's own, here and for batch_size and width
batch_size:
width:
limit:       # at most this many images a split
seed: 0
extra_seeds: []
compare_precisions: []

# For all variants, over either preset. An empty value is each recipe's own.
training:
  lr:
  weight_decay:
  balance:       # none, loss or sampling
  metric:       # top1, top5, balanced_top1, macro_f1, map or loss
  patience:
  fit:       # crop, whole or auto
  flip:       # none, horizontal, vertical or both
  rotate:
  randaugment:
  erase:
  accumulation:
  clip_norm:
  average_decay:
  smoothing:
  mixup:
  cutmix:

data:
  val_fraction: 0.1
  test_fraction: 0.2
  split_seed: 0
  split_method: auto
  copies: altered
  image_size:
  stored_size: 352
  storage: auto
  value_range:
  on_bad_image: fail
  labels_from: auto
  labels_file:
  labels_encoding:
  file_column:
  label_column:
  group_column:
  label_separator:
  uncertain: fail
  unlabelled:
  task: auto
  exclude: []
  corrections:

audit:
  enabled: false
  recipe: probe

runtime:
  device: auto
  workers: 1
  launcher: local
  compile: auto
  cuda_graphs: true
  deterministic: false
  snapshot_every:
  snapshot_keep: 3
  checkpoint_seconds: 120
  log_every: 20
  resident_mb: auto
  loader_processes: auto
  profile: false
  profile_operators: false
  ray:
    address:
    storage:
    max_failures: 3
    cores:

review:
  margin: 0.5  # points of top-1

recipes:
  # ResNeXt-29 4x64d with Adam at a constant rate.
  resnext29:
    network:
      name: resnext
      cardinality: 4
      base_width: 64
      stem_kernel: 1
    width: 1
    epochs: 10
    batch_size: 128
    image_size: 32
    enlarge: false
    drop_last: false
    accumulation: 1
    clip_norm:
    average_decay:
    half_weights: false
    init:
      start_from:
      identity: false
      whitening_images: 0
    optimizer:
      name: adam
      lr: 0.01
      lr_batch_size:
      momentum: 0.9
      weight_decay: 0.0005
      no_decay: []
    schedule:
      name: constant
    loss:
      smoothing: 0
      smoothing_over: all
      scale: dynamic
    augment:
      crop: shift
      padding: 4
      pad_mode: zeros
      flip: random
      brightness: 0
      contrast: 0
      saturation: 0
      hue: 0
      mixup: 0
      cutmix: 0
    normalize:
      mean:
      - 0.4914
      - 0.4822
      - 0.4465
      std:
      - 0.2023
      - 0.1994
      - 0.2010
    evaluation:
      every: 1
      batch_size: 250
      resize_ratio: 1
      tta: none
    stop:
      metric: top1
      target:
      extra_epochs: 0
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

  # ResNet-50 with progressive resizing.
  fast_resnet:
    network:
      name: resnet
      depth: 50
      stem: imagenet
      zero_last_norm: true
      head_init: normal
      dropped_strides:
    width: 1
    epochs: 28
    batch_size: 1792
    image_size: 288
    enlarge: false
    drop_last: false
    accumulation: 1
    clip_norm:
    average_decay:
    half_weights: false
    phases:
    - from_epoch: 0
      image_size: 128
      batch_size: 1792
      min_area: 0.08
    - from_epoch: 13
      image_size: 224
      batch_size: 768
      min_area: 0.087
    - from_epoch: 25
      image_size: 288
      batch_size: 400
      min_area: 0.5
      rectangular: true
    init:
      start_from:
      identity: false
      whitening_images: 0
    optimizer:
      name: sgd
      lr: 1.0
      lr_batch_size: 1792
      momentum: 0.9
      nesterov: false
      weight_decay: 0.0001
      no_decay:
      - norm
    schedule:
      name: piecewise
      epochs: 28
      per: epoch
      ramps:
      - until_epoch: 7
        start: 1
        end: 2
      - until_epoch: 13
        start: 2
        end: 0.25
      - until_epoch: 22
        start: 1
        end: 0.1
      - until_epoch: 25
        start: 0.1
        end: 0.01
      - until_epoch: 28
        start: 0.01
        end: 0.001
    loss:
      smoothing: 0
      smoothing_over: all
      scale: dynamic
    augment:
      crop: resized
      min_area: 0.08
      flip: random
      brightness: 0
      contrast: 0
      saturation: 0
      hue: 0
      mixup: 0
      cutmix: 0
    normalize:
      mean:
      - 0.485
      - 0.456
      - 0.406
      std:
      - 0.229
      - 0.224
      - 0.225
    evaluation:
      every: 1
      batch_size: 64
      resize_ratio: 1.14
      tta: none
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
      - from_epoch: 0
        image_size: 176
        batch_size: 64
        min_area: 0.6
      - from_epoch: 13
        image_size: 240
        batch_size: 56
        min_area: 0.6
      - from_epoch: 25
        image_size: 288
        batch_size: 48
        min_area: 0.7
        rectangular: true
      stop:
        target:

  # ResNet-50 for small images, with a one-cycle schedule.
  resnet50:
    network:
      name: resnet
      depth: 50
      stem: cifar
      zero_last_norm: false
      head_init: uniform
      dropped_strides:
    width: 1
    epochs: 50
    batch_size: 32
    image_size: 32
    enlarge: false
    drop_last: false
    accumulation: 1
    clip_norm:
    average_decay:
    half_weights: false
    init:
      start_from:
      identity: false
      whitening_images: 0
    optimizer:
      name: sgd
      lr: 0.8
      lr_batch_size:
      momentum: 0.95
      nesterov: false
      weight_decay: 0.0001
      no_decay: []
    schedule:
      name: one_cycle
      rise: 0.3
      start: 0.04
      end: 0.000004
      momentum_at_peak: 0.85
    loss:
      smoothing: 0
      smoothing_over: all
      scale: dynamic
    augment:
      crop: shift
      padding: 4
      pad_mode: zeros
      flip: random
      brightness: 0
      contrast: 0
      saturation: 0
      hue: 0
      mixup: 0
      cutmix: 0
    normalize:
      mean:
      - 0.4914
      - 0.4822
      - 0.4465
      std:
      - 0.2023
      - 0.1994
      - 0.2010
    evaluation:
      every: 1
      batch_size: 250
      resize_ratio: 1
      tta: none
    stop:
      metric: top1
      target:
      extra_epochs: 0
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

  # VGG-16 with BatchNorm on small images, without enlarging them.
  vgg16:
    network:
      name: vgg
      batch_norm: true
      dropout: 0
      conv_init: xavier
    width: 1
    epochs: 70
    batch_size: 64
    image_size: 32
    enlarge: false
    drop_last: true
    accumulation: 1
    clip_norm:
    average_decay:
    half_weights: false
    init:
      start_from:
      identity: false
      whitening_images: 0
    optimizer:
      name: sgd
      lr: 0.1
      lr_batch_size:
      momentum: 0.9
      nesterov: false
      weight_decay: 0.0005
      no_decay:
      - norm
      - bias
    schedule:
      name: warmup_quadratic
      epochs: 70
      warmup_epochs: 5
      start: 0.1
    loss:
      smoothing: 0
      smoothing_over: all
      scale: dynamic
    augment:
      crop: shift
      padding: 4
      pad_mode: zeros
      flip: random
      brightness: 0
      contrast: 0
      saturation: 0
      hue: 0
      mixup: 0
      cutmix: 0
    normalize:
      mean:
      - 0.4914
      - 0.4822
      - 0.4465
      std:
      - 0.2023
      - 0.1994
      - 0.2010
    evaluation:
      every: 1
      batch_size: 250
      resize_ratio: 1
      tta: none
    stop:
      metric: top1
      target:
      extra_epochs: 0
    quick:
      width: 0.25
      epochs: 3
      optimizer:
        lr_scale: 0.3
      augment:
        padding: 1

  # ProxylessNAS: mobile, gpu, cpu, mobile_14, or a JSON file that NNI exported.
  proxyless:
    network:
      name: proxyless
      architecture: mobile
      widths:
      dropout: 0
      dropped_strides:
    width: 1
    epochs: 300
    batch_size: 256
    image_size: 224
    enlarge: false
    drop_last: false
    accumulation: 1
    clip_norm:
    average_decay:
    half_weights: false
    init:
      start_from:
      identity: false
      whitening_images: 0
    optimizer:
      name: sgd
      lr: 0.05
      lr_batch_size:
      momentum: 0.9
      nesterov: true
      weight_decay: 0.00004
      no_decay:
      - norm
    schedule:
      name: cosine
      per: step
      warmup_epochs: 0
      floor: 0
    loss:
      smoothing: 0.1
      smoothing_over: all
      scale: dynamic
    augment:
      crop: resized
      min_area: 0.08
      flip: random
      brightness: 0.12549
      contrast: 0
      saturation: 0.5
      hue: 0
      mixup: 0
      cutmix: 0
    normalize:
      mean:
      - 0.485
      - 0.456
      - 0.406
      std:
      - 0.229
      - 0.224
      - 0.225
    evaluation:
      every: 1
      batch_size: 500
      resize_ratio: 1.143
      tta: none
    stop:
      metric: top1
      target:
      extra_epochs: 0
    quick:
      width: 0.35
      epochs: 3
      batch_size: 64
      network:
        dropped_strides: 1
      augment:
        min_area: 0.7

  # airbench94 with Muon. The SGD rates are for a mean loss over 2,000 images.
  speedrun:
    network:
      name: speedrun
      channels:
      - 64
      - 256
      - 256
    width: 1
    epochs: 8
    batch_size: 2000
    image_size: 32
    enlarge: false
    drop_last: true
    accumulation: 1
    clip_norm:
    average_decay:
    half_weights: false
    init:
      start_from:
      identity: true
      whitening_images: 5000
      whitening_bias_epochs: 3
    optimizer:
      name: muon
      lr: 0.24
      momentum: 0.6
      head_lr: 1340
      other_lr: 106
      lr_batch_size: 2000
      sgd_momentum: 0.85
      sgd_decay_per_step: 0.004
    schedule:
      name: linear
      warmup_epochs: 0
    loss:
      smoothing: 0.2
      smoothing_over: all
      scale: dynamic
    augment:
      crop: shift
      padding: 2
      pad_mode: reflect
      flip: alternating
      brightness: 0
      contrast: 0
      saturation: 0
      hue: 0
      mixup: 0
      cutmix: 0
    normalize:
      mean:
      - 0.4914
      - 0.4822
      - 0.4465
      std:
      - 0.2470
      - 0.2435
      - 0.2616
    evaluation:
      every: 1
      batch_size: 250
      resize_ratio: 1
      tta: mirror_shift
    stop:
      metric: top1
      target:
      extra_epochs: 0
    quick:
      width: 0.375
      epochs: 4
      batch_size: 200

  # The CIFAR-10 records' recipe. The SGD rates are for a mean loss over 1,536 images.
  speedrun_record:
    network:
      name: speedrun
      channels:
      - 64
      - 256
      - 256
      activation: silu
      norm_momentum: 0.4434
      lean_pooling: true
    width: 1
    epochs: 9
    batch_size: 1536
    image_size: 32
    enlarge: false
    drop_last: true
    accumulation: 1
    clip_norm:
    average_decay: 0.9
    average_from_epoch: 8.375
    half_weights: false
    phases:
    - from_epoch: 0
      image_size: 24
      batch_size: 1536
    - from_epoch: 3
      image_size: 28
      batch_size: 1536
    - from_epoch: 6
      image_size: 32
      batch_size: 1536
    init:
      start_from:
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
      warmup_epochs: 0
      until_epoch: 8.5
      floor: 0.05
    loss:
      smoothing: 0.09
      smoothing_over: all
      scale: dynamic
    augment:
      crop: shift
      padding: 2
      pad_mode: reflect
      flip: alternating
      brightness: 0.075
      contrast: 0.13
      saturation: 0
      hue: 0
      mixup: 0
      cutmix: 0
    normalize:
      mean:
      - 0.4914
      - 0.4822
      - 0.4465
      std:
      - 0.2470
      - 0.2435
      - 0.2616
    evaluation:
      every: 1
      batch_size: 500
      resize_ratio: 1
      tta: mirror_shift
      tta_below: 0.8
    stop:
      metric: top1
      target:
      extra_epochs: 0
    quick:
      width: 0.375
      epochs: 4
      batch_size: 200

  # A frozen backbone, with a head fitted on its features. Any timm model may take DINOv2's place.
  probe:
    network:
      name: pretrained
      model: facebook/dinov2-small@ed25f3a31f01632728cabb09d1542f84ab7b0056
      download: true
      head: fitted
      frozen: 1
    image_size: 224
    enlarge: true
    fit: auto
    metric: loss
    init:
      start_from:
      head_decay:
    augment:
      flip: none
    evaluation:
      batch_size: 32
      resize_ratio: 1

  # Goes on from the probe's head, and trains the backbone too.
  finetune:
    network:
      name: pretrained
      model: facebook/dinov2-small@ed25f3a31f01632728cabb09d1542f84ab7b0056
      download: true
      head: fitted
      frozen: 0.3
    epochs: 10
    batch_size: 16
    image_size: 224
    enlarge: true
    fit: auto
    drop_last: false
    accumulation: 1
    clip_norm:
    average_decay:
    half_weights: false
    init:
      start_from:
      identity: false
      whitening_images: 0
    optimizer:
      name: adamw
      lr: 0.00015
      layer_decay: 0.8
      head_lr_scale: 2
      lr_batch_size:
      momentum: 0.9
      weight_decay: 0.01
      no_decay:
      - norm
      - bias
    schedule:
      name: cosine
      per: step
      warmup_epochs: 1
      floor: 0
    loss:
      smoothing: 0
      smoothing_over: all
      scale: dynamic
    augment:
      crop: resized
      min_area: 0.5
      flip: random
      brightness: 0
      contrast: 0
      saturation: 0
      hue: 0
      mixup: 0
      cutmix: 0
    evaluation:
      every: 1
      batch_size: 32
      resize_ratio: 1
      tta: none
    stop:
      metric: top1
      target:
      extra_epochs: 0
    quick:
      epochs: 4
      image_size: 224
      augment:
        min_area: 0.6

  # VGG-16 with BatchNorm as published for CIFAR-10: images are enlarged to 224 px.
  vgg16_224:
    network:
      name: vgg
      batch_norm: true
      dropout: 0
      conv_init: xavier
    width: 1
    epochs: 70
    batch_size: 64
    image_size: 224
    enlarge: true
    drop_last: true
    accumulation: 1
    clip_norm:
    average_decay:
    half_weights: false
    init:
      start_from:
      identity: false
      whitening_images: 0
    optimizer:
      name: sgd
      lr: 0.1
      lr_batch_size:
      momentum: 0.9
      nesterov: false
      weight_decay: 0.0005
      no_decay:
      - norm
      - bias
    schedule:
      name: warmup_quadratic
      epochs: 70
      warmup_epochs: 5
      start: 0.1
    loss:
      smoothing: 0
      smoothing_over: all
      scale: dynamic
    augment:
      crop: shift
      padding: 4
      pad_mode: zeros
      flip: random
      brightness: 0
      contrast: 0
      saturation: 0
      hue: 0
      mixup: 0
      cutmix: 0
    normalize:
      mean:
      - 0.4914
      - 0.4822
      - 0.4465
      std:
      - 0.2023
      - 0.1994
      - 0.2010
    evaluation:
      every: 1
      batch_size: 64
      resize_ratio: 1
      tta: none
    stop:
      metric: top1
      target:
      extra_epochs: 0
    quick:
      width: 0.125
      epochs: 2
      image_size: 64
      optimizer:
        lr_scale: 0.3

  # VGG-16 without BatchNorm, as published for ImageNet on eight devices.
  vgg16_imagenet:
    network:
      name: vgg
      batch_norm: false
      dropout: 0.5
      conv_init: kaiming
    width: 1
    epochs: 150
    batch_size: 256
    image_size: 224
    enlarge: false
    drop_last: true
    accumulation: 1
    clip_norm:
    average_decay:
    half_weights: false
    init:
      start_from:
      identity: false
      whitening_images: 0
    optimizer:
      name: sgd
      lr: 0.01
      lr_batch_size:
      momentum: 0.9
      nesterov: false
      weight_decay: 0.0001
      no_decay:
      - bias
    schedule:
      name: cosine
      per: epoch
      warmup_epochs: 0
      floor: 0
    loss:
      smoothing: 0.1
      smoothing_over: others
      scale: 1024
    augment:
      crop: resized
      min_area: 0.08
      flip: random
      brightness: 0
      contrast: 0
      saturation: 0
      hue: 0
      mixup: 0
      cutmix: 0
    normalize:
      mean:
      - 0.485
      - 0.456
      - 0.406
      std:
      - 0.229
      - 0.224
      - 0.225
    evaluation:
      every: 1
      batch_size: 64
      resize_ratio: 1.143
      tta: none
      squash: true
    stop:
      metric: top1
      target:
      extra_epochs: 0
    quick:
      width: 0.25
      epochs: 4
      batch_size: 32
      clip_norm: 2
      augment:
        min_area: 0.7
