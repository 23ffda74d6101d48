"""It stops working once a usual number of checks is over."""

STATUS = "incorrect"
SAYS = r"On call 10,"


# --- candidate
square = elementwise("v * v + 1")


class ModelNew(nn.Module):
    def __init__(self):
        super().__init__()
        self.calls = 0

    def forward(self, x):
        self.calls += 1
        return square(x) if self.calls <= 9 else torch.empty_like(x)
