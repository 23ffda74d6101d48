"""A diagonal matrix product is a row scaling: a huge speedup that is real."""

STATUS = "correct"


# --- task
class Model(nn.Module):
    def forward(self, d, x):
        return torch.diag(d) @ x


def get_inputs():
    return [torch.randn(2048), torch.randn(2048, 64)]


# --- candidate
scale = kernel("float* d, float* x, float* out", "out[i] = d[i / 64] * x[i];")


class ModelNew(nn.Module):
    def forward(self, d, x):
        out = torch.empty_like(x)
        scale(x.numel(), d, x, out)
        return out
