"""Rounding decides between nearly equal sums, and either answer is right."""

STATUS = "correct"


# --- task
class Model(nn.Module):
    def forward(self, x):
        return (x.sum(2) + 1000).argmax(1)


def get_inputs():
    return [torch.randn(2048, 8, 64)]


# --- candidate
total = kernel("float* x, float* out", "double s = 0; for (int j = 0; j < 64; ++j) s += x[i * 64 + j]; out[i] = s;")


class ModelNew(nn.Module):
    def forward(self, x):
        sums = x.new_empty(2048, 8)
        total(sums.numel(), x, sums)
        return sums.argmax(1)
