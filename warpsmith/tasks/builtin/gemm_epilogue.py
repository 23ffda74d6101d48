"""A bf16 linear layer with its epilogue: bias, GELU and a residual add."""

import torch
import torch.nn as nn
import torch.nn.functional as F

rows = 4096
features_in = 1024
features_out = 4096


class Model(nn.Module):
    def __init__(self, features_in, features_out):
        super().__init__()
        self.linear = nn.Linear(features_in, features_out, dtype=torch.bfloat16)

    def forward(self, x, residual):
        return F.gelu(self.linear(x), approximate="tanh") + residual


def get_inputs():
    return [
        torch.randn(rows, features_in, dtype=torch.bfloat16),
        torch.randn(rows, features_out, dtype=torch.bfloat16),
    ]


def get_init_inputs():
    return [features_in, features_out]
