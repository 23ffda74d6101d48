"""What works on a model in the user's own process: the Python API, hotspots, and swapping kernels in."""
