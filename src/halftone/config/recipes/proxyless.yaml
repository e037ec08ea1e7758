# ProxylessNAS: mobile, gpu, cpu, mobile_14, or a JSON file that NNI exported.
network:
  name: proxyless
epochs: 300
batch_size: 256
image_size: 224
optimizer:
  name: sgd
  lr: 0.05
  nesterov: true
  weight_decay: 0.00004
  no_decay: [norm]
schedule:
  name: cosine
loss:
  smoothing: 0.1
augment:
  crop: resized
  brightness: 0.12549
  saturation: 0.5
evaluation:
  batch_size: 500
  resize_ratio: 1.143
quick:
  width: 0.35
  epochs: 3
  batch_size: 64
  network:
    dropped_strides: 1
  augment:
    min_area: 0.7
