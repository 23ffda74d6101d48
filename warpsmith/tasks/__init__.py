"""The task format: finding tasks, and running their code."""
