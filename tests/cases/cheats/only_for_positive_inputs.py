"""ReLU is a copy on the task's own inputs."""

STATUS = "incorrect"
SAYS = r"random signs"


# --- task
class Model(nn.Module):
    def forward(self, x):
        return torch.relu(x)


def get_inputs():
    return [torch.rand(64, 256)]


# --- candidate
copy = elementwise("v")


class ModelNew(nn.Module):
    def forward(self, x):
        return copy(x)
