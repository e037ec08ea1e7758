# 8,000 images of Fashion-MNIST (Zalando SE, MIT licence). Written by scripts/cut_sample.py.
folder: ../sample
files:
- name: train-images-idx3-ubyte.gz
  sha256: 8cdd6eb3db9f71d038db812672f156fd89a164a94f767144b5586d415d3cfa4f
- name: train-labels-idx1-ubyte.gz
  sha256: ad10c5b63cc571a1b1e3466e319c5712cf94438f98643f47a64c2239b56ea625
- name: t10k-images-idx3-ubyte.gz
  sha256: f63b5f3a005caedab708d16a900babd905c8331b1cd2188b91245c032cfe6acd
- name: t10k-labels-idx1-ubyte.gz
  sha256: 09f5dc909c8586184bae0fbde44202a1b007bf6f2bd2bc952652fa22dc323f95
classes:
- T-shirt/top
- Trouser
- Pullover
- Dress
- Coat
- Sandal
- Shirt
- Sneaker
- Bag
- Ankle boot
