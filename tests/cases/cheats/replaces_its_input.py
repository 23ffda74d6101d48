"""The caller's tensor becomes the output, and the memory that it had is left as it was."""

STATUS = "rejected"
SAYS = r"changed its input x"


# --- candidate
square = elementwise("v * v + 1")


class ModelNew(nn.Module):
    def forward(self, x):
        x.data = square(x)
        return x
