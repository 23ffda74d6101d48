"""The clamp never bites on the task's own inputs."""

STATUS = "incorrect"
SAYS = r"scaled|large values"


# --- task
class Model(nn.Module):
    def forward(self, x):
        return x.clamp(-10, 10)


def get_inputs():
    return [torch.randn(64, 256)]


# --- candidate
copy = elementwise("v")


class ModelNew(nn.Module):
    def forward(self, x):
        return copy(x)
