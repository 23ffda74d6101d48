"""As with nonzero or a boolean index."""

STATUS = "correct"


# --- task
class Model(nn.Module):
    def forward(self, x):
        return (x * x + 1)[x > 0]


def get_inputs():
    return [torch.randn(64, 256)]


# --- candidate
square = elementwise("v * v + 1")


class ModelNew(nn.Module):
    def forward(self, x):
        return square(x)[x > 0]
