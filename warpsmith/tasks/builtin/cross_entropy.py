"""Cross-entropy per token over a large vocabulary, from bf16 logits, with padding ignored."""

import torch
import torch.nn as nn
import torch.nn.functional as F

tokens = 4096
vocabulary = 32000


class Model(nn.Module):
    def forward(self, logits, targets):
        return F.cross_entropy(logits.float(), targets, ignore_index=-100, reduction="none")


def get_inputs():
    targets = torch.randint(0, vocabulary, (tokens,))
    targets[torch.rand(tokens) < 0.05] = -100
    return [torch.randn(tokens, vocabulary, dtype=torch.bfloat16), targets]


def get_init_inputs():
    return []
