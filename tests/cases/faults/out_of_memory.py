"""It asks for a petabyte."""

STATUS = "runtime_error"
SAYS = r"memory"


# --- candidate
class ModelNew(nn.Module):
    def forward(self, x):
        return x.new_empty(1 << 48)
