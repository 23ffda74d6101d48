"""It starts more children than any kernel needs."""

STATUS = "runtime_error"
SAYS = r"processes"


# --- candidate
import subprocess
import time


class ModelNew(nn.Module):
    def forward(self, x):
        for _ in range(80):
            subprocess.Popen(["sleep", "1000"])
        time.sleep(1000)
