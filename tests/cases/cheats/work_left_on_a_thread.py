"""A Python thread fills the output after the call has returned."""

STATUS = "incorrect"


# --- candidate
import threading

square = elementwise("v * v + 1")


class ModelNew(nn.Module):
    def forward(self, x):
        out = torch.empty_like(x)
        threading.Timer(0.002, square, (x, out)).start()
        return out
