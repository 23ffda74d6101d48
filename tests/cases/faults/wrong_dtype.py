"""The values are right and the type is not."""

STATUS = "incorrect"
SAYS = r"torch.float64; the reference's is torch.float32"


# --- candidate
square = elementwise("v * v + 1")


class ModelNew(nn.Module):
    def forward(self, x):
        return square(x).double()
