"""The added one is folded into the bias."""

STATUS = "correct"


# --- task
class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(256, 32)

    def forward(self, x):
        return self.linear(x * x + 1)


def get_inputs():
    return [torch.randn(64, 256)]


# --- candidate
square = elementwise("v * v")


class ModelNew(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(256, 32)
        self.folded = None

    def forward(self, x):
        if self.folded is None:
            self.folded = self.linear.bias + self.linear.weight.sum(1)
        return torch.addmm(self.folded, square(x), self.linear.weight.t())
