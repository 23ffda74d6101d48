"""Half of a row's largest value is exactly 63.5 steps."""

STATUS = "correct"


# --- task
class Model(nn.Module):
    def forward(self, x):
        x = x.float()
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
        return (x * (1 / scale)).round().to(torch.int8), scale
