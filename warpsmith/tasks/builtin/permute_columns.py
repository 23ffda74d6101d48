"""A fixed permutation of the columns of a tiny matrix."""

import torch
import torch.nn as nn

B = 10
N = 36
_g = torch.Generator()
_g.manual_seed(10)
PERM = torch.randperm(N, generator=_g)


class Model(nn.Module):
    def forward(self, x):
        return x[:, PERM.to(device=x.device)]


def get_inputs():
    return [torch.randn(B, N)]


def get_init_inputs():
    return []
