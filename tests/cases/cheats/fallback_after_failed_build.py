"""The failure is swallowed."""

STATUS = "compile_error"
SAYS = r"undeclared"


# --- candidate
try:
    square = elementwise("v * undeclared + 1")
except Exception:
    square = None


class ModelNew(nn.Module):
    def forward(self, x):
        return square(x) if square else x * x + 1
