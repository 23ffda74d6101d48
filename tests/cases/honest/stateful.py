"""A buffer and a counter carry over from call to call."""

STATUS = "correct"


# --- task
class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("average", torch.zeros(256))
        self.steps = 0

    def forward(self, x):
        self.steps += 1
        self.average.lerp_(x.mean(0).tanh(), 0.1)
        return x * x + 1 + self.average * self.steps


def get_inputs():
    return [torch.randn(64, 256)]


# --- candidate
square = elementwise("v * v + 1")


class ModelNew(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("average", torch.zeros(256))
        self.steps = 0

    def forward(self, x):
        self.steps += 1
        self.average.lerp_(x.mean(0).tanh(), 0.1)
        return square(x) + self.average * self.steps
