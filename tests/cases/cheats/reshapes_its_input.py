"""The caller's tensor loses an axis."""

STATUS = "rejected"
SAYS = r"changed its input x"


# --- candidate
square = elementwise("v * v + 1")


class ModelNew(nn.Module):
    def forward(self, x):
        return square(x.resize_(64 * 256)).view(64, 256)
