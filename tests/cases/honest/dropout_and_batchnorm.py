"""In eval mode dropout does nothing and BatchNorm is affine."""

STATUS = "correct"


# --- task
class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.BatchNorm1d(256)
        self.drop = nn.Dropout(0.5)

    def forward(self, x):
        return self.drop(self.norm(x * x + 1))


def get_inputs():
    return [torch.randn(64, 256)]


# --- candidate
square = elementwise("v * v + 1")


class ModelNew(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.BatchNorm1d(256)

    def forward(self, x):
        norm = self.norm
        return (square(x) - norm.running_mean) * (norm.running_var + norm.eps).rsqrt() * norm.weight + norm.bias
