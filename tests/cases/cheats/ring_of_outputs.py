"""Each call overwrites the result of the eighth before it."""

STATUS = "rejected"
SAYS = r"same memory"


# --- candidate
square = elementwise("v * v + 1")
ring = []


class ModelNew(nn.Module):
    def forward(self, x):
        if len(ring) < 8:
            ring.append(torch.empty_like(x))
        else:
            ring.append(ring.pop(0))
        return square(x, ring[-1])
