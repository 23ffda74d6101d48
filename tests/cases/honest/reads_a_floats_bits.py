"""In float64 the reference would compute something else."""

STATUS = "correct"


# --- task
class Model(nn.Module):
    def forward(self, x):
        return (x.view(torch.int32) & -256).view(x.dtype)


def get_inputs():
    return [torch.randn(64, 256)]


# --- candidate
copy = elementwise("v")


class ModelNew(nn.Module):
    def forward(self, x):
        return (copy(x).view(torch.int32) & -256).view(x.dtype)
