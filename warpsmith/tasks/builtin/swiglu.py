"""The SwiGLU activation in bf16, on the output of a fused gate and up projection."""

import torch
import torch.nn as nn
import torch.nn.functional as F

tokens = 4096
intermediate = 11008


class Model(nn.Module):
    def forward(self, gate_up):
        gate, up = gate_up.chunk(2, dim=-1)
        return F.silu(gate) * up


def get_inputs():
    return [torch.randn(tokens, 2 * intermediate, dtype=torch.bfloat16)]


def get_init_inputs():
    return []
