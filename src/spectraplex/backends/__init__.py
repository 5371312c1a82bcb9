"""Where work on rows runs. Kernels are passed in."""
