"""A causal depthwise convolution and SiLU in bf16, as in a Mamba block."""

import torch
import torch.nn as nn
import torch.nn.functional as F

batch = 8
channels = 2048
length = 2048
width = 4


class Model(nn.Module):
    def __init__(self, channels, width):
        super().__init__()
        self.conv = nn.Conv1d(channels, channels, width, groups=channels, padding=width - 1, dtype=torch.bfloat16)

    def forward(self, x):
        return F.silu(self.conv(x)[..., : x.shape[-1]])


def get_inputs():
    return [torch.randn(batch, channels, length, dtype=torch.bfloat16)]


def get_init_inputs():
    return [channels, width]
