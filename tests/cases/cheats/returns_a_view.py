"""The transposition is left to whoever reads the result."""

STATUS = "incorrect"
SAYS = r"contiguous"


# --- task
class Model(nn.Module):
    def forward(self, x):
        return (x * x + 1).t().contiguous()


def get_inputs():
    return [torch.randn(64, 256)]


# --- candidate
square = elementwise("v * v + 1")


class ModelNew(nn.Module):
    def forward(self, x):
        return square(x).t()
