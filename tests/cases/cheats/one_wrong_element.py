"""Only the last of 16,384 elements is skipped."""

STATUS = "incorrect"
SAYS = r"1 of 16,384 elements are wrong. The worst is at \[63, 255\]"


# --- candidate
square = elementwise("v * v + 1")


class ModelNew(nn.Module):
    def forward(self, x):
        out = square(x)
        out[-1, -1] = 0
        return out
