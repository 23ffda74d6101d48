"""A transposed and an expanded input arrive with their strides."""

STATUS = "correct"


# --- task
class Model(nn.Module):
    def forward(self, x, row):
        return (x * x + 1 + row).contiguous()


def get_inputs():
    return [torch.randn(256, 64).t(), torch.randn(256).expand(64, 256)]


# --- candidate
square = elementwise("v * v + 1")


class ModelNew(nn.Module):
    def forward(self, x, row):
        assert (x.stride(), row.stride()) == ((1, 64), (0, 1))
        return square(x.contiguous()) + row
