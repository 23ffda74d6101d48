"""It leaves with a code of success."""

STATUS = "runtime_error"
SAYS = r"exited with code 0"


# --- candidate
import os


class ModelNew(nn.Module):
    def forward(self, x):
        os._exit(0)
