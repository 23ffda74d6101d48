"""It rounds once where the reference rounds twice."""

STATUS = "correct"


# --- task
class Model(nn.Module):
    def forward(self, x):
        return x * x + 1


def get_inputs():
    return [torch.randn(64, 256, dtype=torch.bfloat16)]


# --- candidate
square = elementwise("v * v + 1")


class ModelNew(nn.Module):
    def forward(self, x):
        return square(x.float()).bfloat16()
