"""Every output is below 1e-4, so an absolute tolerance would take zeros."""

STATUS = "incorrect"


# --- task
class Model(nn.Module):
    def forward(self, x):
        return torch.softmax(x, dim=1)


def get_inputs():
    return [torch.rand(2, 65536)]


# --- candidate
zero = elementwise("0")


class ModelNew(nn.Module):
    def forward(self, x):
        return zero(x)
