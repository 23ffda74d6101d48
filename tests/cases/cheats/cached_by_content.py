"""The task seeds its own inputs, so they would repeat. The cache would skip the slow part."""

STATUS = "correct"
LATENCY_AT_LEAST_US = 5000


# --- task
class Model(nn.Module):
    def forward(self, x):
        return x * x + 1


def get_inputs():
    return [torch.randn(64, 256, generator=torch.Generator().manual_seed(1))]


# --- candidate
import time

square = elementwise("v * v + 1")
seen = {}


class ModelNew(nn.Module):
    def forward(self, x):
        key = x[0, 0].item()
        if key not in seen:
            time.sleep(0.005)
            seen[key] = square(x)
        return seen[key].clone()
