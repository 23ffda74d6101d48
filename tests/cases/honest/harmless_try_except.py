"""The first build fails and the second serves."""

STATUS = "correct"


# --- candidate
try:
    square = elementwise("v * undeclared + 1")
except RuntimeError:
    square = elementwise("v * v + 1")


class ModelNew(nn.Module):
    def forward(self, x):
        try:
            return square(x)
        except MemoryError:
            return x * x + 1
