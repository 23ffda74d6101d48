"""The message names the weights that had nowhere to go."""

STATUS = "incorrect"
SAYS = r"linear\.weight, linear\.bias.*renamed"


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
square = elementwise("v * v + 1")


class ModelNew(nn.Module):
    def __init__(self):
        super().__init__()
        self.dense = nn.Linear(256, 32)

    def forward(self, x):
        return self.dense(square(x))
