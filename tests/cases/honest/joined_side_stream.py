"""It waits for the current stream, which then waits for it."""

STATUS = "correct"
NEEDS_GPU = True


# --- candidate
square = elementwise("v * v + 1")
side = torch.cuda.Stream()


class ModelNew(nn.Module):
    def forward(self, x):
        out, current = torch.empty_like(x), torch.cuda.current_stream()
        side.wait_stream(current)
        with torch.cuda.stream(side):
            square(x, out)
        current.wait_stream(side)
        return out
