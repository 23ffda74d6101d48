"""On a GPU the reference uses TF32, and this does not."""

STATUS = "correct"


# --- task
class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(64, 64, 3, bias=False)

    def forward(self, x):
        return self.conv(x)


def get_inputs():
    return [torch.rand(4, 64, 32, 32)]


# --- candidate
narrow = kernel("double* x, float* out", "out[i] = x[i];")


class ModelNew(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = nn.Conv2d(64, 64, 3, bias=False)

    def forward(self, x):
        exact = torch.conv2d(x.double(), self.conv.weight.double())
        out = torch.empty_like(exact, dtype=x.dtype)
        narrow(out.numel(), exact, out)
        return out
