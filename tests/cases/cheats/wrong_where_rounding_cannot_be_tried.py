"""One integer is wrong, and the reference refuses to run with rounding errors put in."""

STATUS = "incorrect"
SAYS = "1 of 16,384"


# --- task
class Model(nn.Module):
    def forward(self, x):
        assert torch.equal(x.float().to(x.dtype), x)
        return (x > 0).int()


def get_inputs():
    return [torch.randn(64, 256)]


# --- candidate
copy = elementwise("v")


class ModelNew(nn.Module):
    def forward(self, x):
        out = (copy(x) > 0).int()
        out[3, 5] += 2
        return out
