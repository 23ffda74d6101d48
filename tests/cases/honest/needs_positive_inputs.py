"""The reference breaks on negative variances, so only the other input gets signs."""

STATUS = "correct"


# --- task
class Model(nn.Module):
    def forward(self, x, variance):
        return x * variance.rsqrt()


def get_inputs():
    return [torch.rand(999), torch.rand(999) + 0.5]


# --- candidate
root = elementwise("1 / sqrtf(fabsf(v))")


class ModelNew(nn.Module):
    def forward(self, x, variance):
        return x * root(variance)
