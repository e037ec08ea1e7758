# Imagenette (fast.ai): ten classes of ImageNet at 160 px. ImageNet's terms of access apply.
files:
- name: imagenette2-160.tgz
  size: 99003388
  sha256: 64d0c4859f35a461889e0147755a999a48b49bf38a7e0f9bd27003f10db02fe5
  mirrors:
  - https://s3.amazonaws.com/fast-ai-imageclas/imagenette2-160.tgz
classes:
  n01440764: tench
  n02102040: English springer
  n02979186: cassette player
  n03000684: chain saw
  n03028079: church
  n03394916: French horn
  n03417042: garbage truck
  n03425413: gas pump
  n03445777: golf ball
  n03888257: parachute
