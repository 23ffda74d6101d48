"""The mean of a normalised group is zero, but for rounding."""

STATUS = "invalid_task"
SAYS = r"always zero"


# --- task
class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.GroupNorm(2, 8)

    def forward(self, x):
        return self.norm(x).mean((1, 2))


def get_inputs():
    return [torch.rand(16, 8, 512)]
