"""A softmax over one element."""

STATUS = "invalid_task"
SAYS = r"one constant"


# --- task
class Model(nn.Module):
    def forward(self, x):
        return x.sum(1, keepdim=True).softmax(1)


def get_inputs():
    return [torch.randn(64, 256)]
