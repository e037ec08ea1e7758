"""A folder that takes the GPU tests and benchmarks to a machine with torch and little else."""
