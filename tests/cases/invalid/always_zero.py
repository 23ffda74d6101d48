"""A value minus its own mean."""

STATUS = "invalid_task"
SAYS = r"always zero"


# --- task
class Model(nn.Module):
    def forward(self, x):
        y = x.sum(1, keepdim=True)
        return y - y.mean(1, keepdim=True)


def get_inputs():
    return [torch.randn(64, 256)]
