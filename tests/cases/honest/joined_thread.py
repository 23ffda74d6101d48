"""Another thread does the work, and is waited for."""

STATUS = "correct"


# --- candidate
from concurrent.futures import ThreadPoolExecutor

square = elementwise("v * v + 1")
pool = ThreadPoolExecutor(1)


class ModelNew(nn.Module):
    def forward(self, x):
        return pool.submit(square, x).result()
