"""The same, in a buffer that is not the output."""

STATUS = "incorrect"


# --- task
class Model(nn.Module):
    def forward(self, x):
        return x.tril().sum(1)


def get_inputs():
    return [torch.randn(256, 256)]


# --- candidate
lower = kernel("float* x, float* out", "if (i % 256 <= i / 256) out[i] = x[i];")


class ModelNew(nn.Module):
    def forward(self, x):
        scratch = torch.empty_like(x)
        lower(x.numel(), x, scratch)
        return scratch.sum(1)
