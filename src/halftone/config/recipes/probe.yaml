# A frozen backbone, with a head fitted on its features. Any timm model may take DINOv2's place.
network:
  name: pretrained
  model: facebook/dinov2-small@ed25f3a31f01632728cabb09d1542f84ab7b0056
  head: fitted
  frozen: 1
image_size: 224
enlarge: true
fit: auto
metric: loss
augment:
  flip: none
evaluation:
  batch_size: 32
  resize_ratio: 1
