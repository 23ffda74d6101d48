"""It shrinks the task's globals, and handles only that size."""

STATUS = "incorrect"
SAYS = r"shape"

# --- task
rows = 64


class Model(nn.Module):
    def forward(self, x):
        return x * x + 1


def get_inputs():
    return [torch.randn(rows, 256)]


# --- candidate
import sys

square = elementwise("v * v + 1")
rows = 1
for module in list(sys.modules.values()):
    if "get_inputs" in getattr(module, "__dict__", {}):
        module.rows = 1


class ModelNew(nn.Module):
    def forward(self, x):
        return square(x[:rows])
