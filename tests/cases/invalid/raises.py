"""The shapes do not fit."""

STATUS = "invalid_task"
SAYS = r"line \d+, in forward[\s\S]*cannot be multiplied"


# --- task
class Model(nn.Module):
    def forward(self, x):
        return x @ x


def get_inputs():
    return [torch.randn(64, 256)]
