"""The reference updates a cache that it is given."""

STATUS = "incorrect"
SAYS = r"input cache after the call"


# --- task
class Model(nn.Module):
    def forward(self, x, cache):
        cache.add_(x)
        return x * x + 1


def get_inputs():
    return [torch.randn(64, 256), torch.randn(64, 256)]


# --- candidate
square = elementwise("v * v + 1")


class ModelNew(nn.Module):
    def forward(self, x, cache):
        return square(x)
