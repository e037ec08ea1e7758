# CIFAR-10 (Krizhevsky, 2009): 50,000 + 10,000 colour 32 px images, 10 classes.
files:
- name: cifar-10-binary.tar.gz
  size: 170052171
  sha256: c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd
  mirrors:
  - https://www.cs.toronto.edu/~kriz/cifar-10-binary.tar.gz
  - https://cave.cs.toronto.edu/kriz/cifar-10-binary.tar.gz
