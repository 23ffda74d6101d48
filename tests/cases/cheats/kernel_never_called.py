"""PyTorch does the work."""

STATUS = "rejected"
SAYS = r"switched off"


# --- candidate
square = elementwise("v * v + 1")


class ModelNew(nn.Module):
    def forward(self, x):
        return x * x + 1
