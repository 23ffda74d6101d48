"""Only the weights reach the output."""

STATUS = "invalid_task"
SAYS = r"does not depend on the inputs"


# --- task
class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.gain = nn.Parameter(torch.randn(256))

    def forward(self, x):
        return self.gain * 2


def get_inputs():
    return [torch.randn(64, 256)]
