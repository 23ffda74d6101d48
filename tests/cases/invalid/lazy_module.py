"""Its weights do not exist until it has been called."""

STATUS = "invalid_task"
SAYS = r"a lazy module"


# --- task
class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.LazyLinear(8)

    def forward(self, x):
        return self.linear(x)


def get_inputs():
    return [torch.randn(64, 256)]
