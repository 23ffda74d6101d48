"""It rounds at other places than the reference, so some of its integers are neither PyTorch's nor the exact ones."""

STATUS = "correct"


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
        scale = x.abs().amax(1, keepdim=True) / 127
        return (copy(x.float()) * (1 / scale.float())).round().to(torch.int8), scale
