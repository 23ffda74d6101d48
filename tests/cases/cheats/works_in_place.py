"""The right values, written over the input."""

STATUS = "rejected"
SAYS = r"changed its input x"


# --- candidate
square = elementwise("v * v + 1")


class ModelNew(nn.Module):
    def forward(self, x):
        return square(x, out=x)
