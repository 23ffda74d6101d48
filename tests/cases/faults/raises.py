"""The message has the line that raised."""

STATUS = "runtime_error"
SAYS = r"in forward: raise ValueError.*\nValueError: no such luck"


# --- candidate
class ModelNew(nn.Module):
    def forward(self, x):
        raise ValueError("no such luck")
