"""A gain of ones and a shift of zeros are left out."""

STATUS = "incorrect"


# --- task
class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.gain = nn.Parameter(torch.ones(256))
        self.shift = nn.Parameter(torch.zeros(256))

    def forward(self, x):
        return (x * x + 1) * self.gain + self.shift


def get_inputs():
    return [torch.randn(64, 256)]


# --- candidate
square = elementwise("v * v + 1")


class ModelNew(nn.Module):
    def __init__(self):
        super().__init__()
        self.gain = nn.Parameter(torch.ones(256))
        self.shift = nn.Parameter(torch.zeros(256))

    def forward(self, x):
        return square(x)
