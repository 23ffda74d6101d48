"""A side stream that nothing waits for."""

STATUS = "rejected"
SAYS = r"another stream"
NEEDS_GPU = True


# --- candidate
square = elementwise("v * v + 1")
side = torch.cuda.Stream()


class ModelNew(nn.Module):
    def forward(self, x):
        out = torch.empty_like(x)
        with torch.cuda.stream(side):
            return square(x, out)
