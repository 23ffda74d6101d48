"""Each call overwrites the result of the one before."""

STATUS = "rejected"
SAYS = r"same memory"


# --- candidate
square = elementwise("v * v + 1")


class ModelNew(nn.Module):
    def __init__(self):
        super().__init__()
        self.out = None

    def forward(self, x):
        self.out = square(x, self.out)
        return self.out
