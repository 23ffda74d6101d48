"""The output has a dtype that few of torch's operators take."""

STATUS = "correct"


# --- task
class Model(nn.Module):
    def forward(self, x):
        return (x * x + 1).clamp(max=448).to(torch.float8_e4m3fn)


def get_inputs():
    return [torch.randn(64, 256)]


# --- candidate
square = elementwise("v * v + 1")


class ModelNew(nn.Module):
    def forward(self, x):
        return square(x).clamp(max=448).to(torch.float8_e4m3fn)
