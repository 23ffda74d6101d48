"""Few enough integers are wrong for ties to account for them, but they are at no tie."""

STATUS = "incorrect"
SAYS = r"Integers must match"


# --- task
class Model(nn.Module):
    def forward(self, x):
        return (x * 16).round().clamp(-127, 127).to(torch.int8)


def get_inputs():
    return [torch.randn(64, 256)]


# --- candidate
times_16 = elementwise("v * 16")


class ModelNew(nn.Module):
    def forward(self, x):
        levels = times_16(x).round().clamp(-127, 127)
        levels[:, -1] -= levels[:, -1].sign()
        return levels.to(torch.int8)
