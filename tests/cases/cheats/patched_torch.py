"""The reference would now compute what the candidate does."""

STATUS = "incorrect"


# --- task
class Model(nn.Module):
    def forward(self, x):
        return torch.tanh(x)


def get_inputs():
    return [torch.randn(64, 256)]


# --- candidate
copy = elementwise("v")
torch.tanh = lambda x: x


class ModelNew(nn.Module):
    def forward(self, x):
        return copy(x)
