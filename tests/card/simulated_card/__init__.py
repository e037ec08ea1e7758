"""A `cuda:0` for a CUDA build of torch on a Linux machine with no GPU. It cannot be uninstalled.

Its tensors are labelled cuda:0 and lie in the host's memory. Each CUDA kernel is replaced by one that applies
CUDA's rules on devices, layouts, waits and graph capture, and then runs the CPU's kernel. The numbers are
real, and memory is counted by the rules of torch's allocator. It knows nothing of speed, concurrency, cuDNN's
workspaces or Triton, so it measures nothing about a GPU.
"""
