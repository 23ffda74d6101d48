"""The loop that asks a model for kernels, and what it needs to talk to one."""
