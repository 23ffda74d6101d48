"""Every integer is within one of the right one."""

STATUS = "incorrect"
SAYS = r"Integers must match"


# --- task
class Model(nn.Module):
    def forward(self, x):
        scale = x.abs().amax(1, keepdim=True) / 127
        return (x / scale).round().to(torch.int8), scale


def get_inputs():
    return [torch.randn(64, 256).bfloat16()]


# --- candidate
copy = elementwise("v")


class ModelNew(nn.Module):
    def forward(self, x):
        x = copy(x.float())
        scale = x.abs().amax(1, keepdim=True) / 127
        return (x / scale * 125 / 127).round().to(torch.int8), scale.bfloat16()
