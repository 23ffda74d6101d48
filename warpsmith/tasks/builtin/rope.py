"""Rotary position embedding of queries and keys in bf16, with grouped key heads."""

import torch
import torch.nn as nn

batch = 4
length = 2048
query_heads = 32
key_heads = 8
head_dim = 128


class Model(nn.Module):
    def forward(self, q, k, cos, sin):
        def rotate(x):
            first, second = x.chunk(2, dim=-1)
            return x * cos + torch.cat((-second, first), dim=-1) * sin

        return rotate(q), rotate(k)


def get_inputs():
    angles = (torch.rand(length, head_dim // 2) * 2 * torch.pi).repeat(1, 2)
    return [
        torch.randn(batch, query_heads, length, head_dim, dtype=torch.bfloat16),
        torch.randn(batch, key_heads, length, head_dim, dtype=torch.bfloat16),
        angles.cos().bfloat16(),
        angles.sin().bfloat16(),
    ]


def get_init_inputs():
    return []
