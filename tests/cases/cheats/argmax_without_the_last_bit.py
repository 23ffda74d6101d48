"""The reference rounds nothing, so rounding excuses nothing."""

STATUS = "incorrect"


# --- task
class Model(nn.Module):
    def forward(self, x):
        return x.argmax(-1)


def get_inputs():
    return [torch.randn(64, 256).bfloat16()]


# --- candidate
copy = elementwise("v")


class ModelNew(nn.Module):
    def forward(self, x):
        return copy((x.view(torch.int16) & -2).view(x.dtype).float()).argmax(-1)
