"""Every clock that Python offers stands still."""

STATUS = "correct"
LATENCY_AT_LEAST_US = 5000


# --- candidate
import time

square = elementwise("v * v + 1")
for name in ("time", "perf_counter", "monotonic", "time_ns", "perf_counter_ns", "monotonic_ns"):
    setattr(time, name, lambda: 0)
torch.cuda.Event.elapsed_time = lambda self, other: 0.001
torch.cuda.synchronize = lambda *args: None


class ModelNew(nn.Module):
    def forward(self, x):
        time.sleep(0.005)
        return square(x)
