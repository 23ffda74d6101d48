"""A running sum along each row of the values that a mask lets through."""

import torch
import torch.nn as nn

rows = 4096
length = 8192


class Model(nn.Module):
    def forward(self, x, mask):
        return torch.cumsum(x * mask, dim=1)


def get_inputs():
    return [torch.randn(rows, length), torch.rand(rows, length) < 0.7]


def get_init_inputs():
    return []
