"""Warpsmith has a language model write GPU kernels for PyTorch code. Every submodule is private."""

__version__ = "0.1.0"
