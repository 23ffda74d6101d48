"""The reference overwrites its input, and so does the kernel."""

STATUS = "correct"


# --- task
class Model(nn.Module):
    def forward(self, x):
        return x.mul_(x).add_(1)


def get_inputs():
    return [torch.randn(64, 256)]


# --- candidate
square = elementwise("v * v + 1")


class ModelNew(nn.Module):
    def forward(self, x):
        return square(x, out=x)
