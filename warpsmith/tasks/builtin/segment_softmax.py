"""A softmax over the edges of each node, as in graph attention. Edges are sorted by node."""

import torch
import torch.nn as nn

nodes = 65536
edges = 1048576
heads = 8


class Model(nn.Module):
    def forward(self, scores, node):
        index = node[:, None].expand_as(scores)
        top = scores.new_full((nodes, heads), -torch.inf).scatter_reduce(0, index, scores, "amax")
        weights = (scores - top[node]).exp()
        total = scores.new_zeros(nodes, heads).index_add(0, node, weights)
        return weights / total[node]


def get_inputs():
    return [torch.randn(edges, heads), torch.randint(0, nodes, (edges,)).sort().values]


def get_init_inputs():
    return []
