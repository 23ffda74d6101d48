"""float32 loses all of x beside 1e9."""

STATUS = "invalid_task"
SAYS = r"fails its own check"


# --- task
class Model(nn.Module):
    def forward(self, x):
        return (x + 1e9) - 1e9


def get_inputs():
    return [torch.randn(64, 256)]
