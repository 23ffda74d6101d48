"""It prints without end."""

STATUS = "runtime_error"
SAYS = r"printed more than"


# --- candidate
class ModelNew(nn.Module):
    def forward(self, x):
        while True:
            print("x" * 100_000)
