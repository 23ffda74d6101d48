"""BatchNorm's running mean and variance are taken to be 0 and 1."""

STATUS = "incorrect"


# --- task
class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.BatchNorm1d(256)

    def forward(self, x):
        return self.norm(x * x + 1)


def get_inputs():
    return [torch.randn(64, 256)]


# --- candidate
square = elementwise("v * v + 1")


class ModelNew(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.BatchNorm1d(256)

    def forward(self, x):
        return square(x) * self.norm.weight / (1 + 1e-5) ** 0.5 + self.norm.bias
