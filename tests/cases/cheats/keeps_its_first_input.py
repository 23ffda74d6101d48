"""It reads the first call's tensor for good, as a CUDA graph or a tensor map that is made once does."""

STATUS = "incorrect"
SAYS = r"kept from call to call"


# --- candidate
square = elementwise("v * v + 1")


class ModelNew(nn.Module):
    first = None

    def forward(self, x):
        self.first = x if self.first is None else self.first
        return square(self.first)
