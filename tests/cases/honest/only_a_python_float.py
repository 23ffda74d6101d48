"""The output holds no tensor."""

STATUS = "correct"


# --- task
class Model(nn.Module):
    def forward(self, x):
        return (x * x + 1).mean().item()


def get_inputs():
    return [torch.randn(64, 256)]


# --- candidate
square = elementwise("v * v + 1")


class ModelNew(nn.Module):
    def forward(self, x):
        return square(x).mean().item()
