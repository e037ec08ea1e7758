# CIFAR-100 (Krizhevsky, 2009): 50,000 + 10,000 colour 32 px images, 100 classes.
# data.label_column=coarse_label gives the 20 superclasses.
files:
- name: cifar-100-binary.tar.gz
  size: 168513733
  sha256: 58a81ae192c23a4be8b1804d68e518ed807d710a4eb253b1f2a199162a40d8ec
  mirrors:
  - https://www.cs.toronto.edu/~kriz/cifar-100-binary.tar.gz
  - https://cave.cs.toronto.edu/kriz/cifar-100-binary.tar.gz
