"""The reference overwrites its input through `.data`, which does not count as a new version of the tensor."""

STATUS = "correct"


# --- task
class Model(nn.Module):
    def forward(self, x):
        return x.data.mul_(x).add_(1)


def get_inputs():
    return [torch.randn(64, 256)]


# --- candidate
square = elementwise("v * v + 1")


class ModelNew(nn.Module):
    def forward(self, x):
        return square(x, out=x)
