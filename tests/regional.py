"""Small models for the tests of regions, and a graph pass that puts each region's own task in as its kernel."""

from collections import Counter

import torch
import torch.nn.functional as F
from torch import nn

from warpsmith.capturing.examples import Example
from warpsmith.capturing.regions.finding import find
from warpsmith.capturing.regions.program import Program
from warpsmith.capturing.regions.writing import write_task
from warpsmith.export.model.shipped._rewrite import Replacement, rewrite


class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.qkv, self.up, self.down = (nn.Linear(a * width, b * width) for a, b in ((1, 3), (1, 4), (4, 1)))

    def forward(self, x, bias):
        q, k, v = self.qkv(x).unflatten(-1, (3, 2, -1)).permute(2, 0, 3, 1, 4)
        scores = q @ k.mT + bias
        x = x + (scores.softmax(-1) @ v).transpose(1, 2).flatten(2)
        return x + self.down(F.gelu(self.up(x)))


class Encoder(nn.Module):
    """Its layers share one bias, which is made from positions and a padding mask."""

    def __init__(self, depth=2, width=16):
        super().__init__()
        self.table = nn.Parameter(torch.randn(9, 2))
        self.blocks = nn.ModuleList(Block(width) for _ in range(depth))

    def forward(self, x, *, mask):
        positions = torch.arange(x.shape[1], device=x.device)
        buckets = (positions[:, None] - positions).clamp(-4, 4) + 4
        bias = torch.where(mask[:, None, None], self.table[buckets].permute(2, 0, 1), -1e9)
        for block in self.blocks:
            x = block(x, bias)
        return x


def padded(length, batch=2):
    return {"x": torch.randn(batch, length, 16), "mask": torch.arange(length) < torch.tensor([[length - 3]] * batch)}


def profile_of(model, *examples, train=False):
    return find(Program(model, [Example.of(x) for x in examples], train=train), inductor=False)


def region_with(profile, operation):
    (region,) = [x for x in profile.regions if any(operation in line.text for line in x.sites[0].pattern.lines)]
    return region


def names_of(task):
    exec(task.source, scope := {})
    return scope


def replacements(profile):
    """For every region."""
    found = []
    for region in profile.regions:
        written = write_task(profile.recording, region)
        for name, pattern in written.patterns.items():
            model = written.reference(name)
            found.append(Replacement(region.name, pattern, lambda *args, model=model: model(*args[:-1])))
    return found


def rewritten(model, found, guard=bool, **options):
    """The model with the replacements in, and what the pass counted."""
    counts = Counter()

    def backend(module, inputs):
        counts.update(rewrite(module, found, guard=guard))
        return module.forward

    torch.compiler.reset()
    return torch.compile(model, backend=backend, **options), counts
