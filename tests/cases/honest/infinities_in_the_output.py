"""A mask of minus infinity must match by position."""

STATUS = "correct"


# --- task
class Model(nn.Module):
    def forward(self, x):
        return (x * x + 1).masked_fill(x < 0, -torch.inf)


def get_inputs():
    return [torch.randn(64, 256)]


# --- candidate
masked = elementwise("v < 0 ? -INFINITY : v * v + 1")


class ModelNew(nn.Module):
    def forward(self, x):
        return masked(x)
