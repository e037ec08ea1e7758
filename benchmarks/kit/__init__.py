"""The GPU tests and benchmarks, for a machine that has no network and little time."""
