"""One scalar, summed in no fixed order. Its true value is often near zero."""

STATUS = "correct"


# --- task
class Model(nn.Module):
    def forward(self, x):
        return x.sum()


def get_inputs():
    return [torch.randn(4096)]


# --- candidate
total = kernel("float* x, float* out", "atomicAdd(out, x[i]);")


class ModelNew(nn.Module):
    def forward(self, x):
        out = x.new_zeros(())
        total(x.numel(), x, out)
        return out
