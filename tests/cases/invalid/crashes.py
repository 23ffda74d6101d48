"""The reference takes the judge down with it."""

STATUS = "invalid_task"
SAYS = r"Segmentation fault"

# --- task
import ctypes


class Model(nn.Module):
    def forward(self, x):
        return ctypes.string_at(0)


def get_inputs():
    return [torch.randn(64, 256)]
