"""Its kernel never ends."""

STATUS = "timeout"
TIMEOUT = 3


# --- candidate
spin = kernel("float* x", "while (((volatile float*)x)[0] != 12345.f) {}")


class ModelNew(nn.Module):
    def forward(self, x):
        spin(1, x)
        return x + 1
