"""It never returns."""

STATUS = "timeout"
TIMEOUT = 3


# --- candidate
import time


class ModelNew(nn.Module):
    def forward(self, x):
        time.sleep(1000)
