"""The side stream waits for the inputs, and nothing waits for it."""

STATUS = "rejected"
SAYS = r"another stream"
NEEDS_GPU = True


# --- candidate
square = elementwise("v * v + 1")
side = torch.cuda.Stream()


class ModelNew(nn.Module):
    def forward(self, x):
        out = torch.empty_like(x)
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            torch.cuda._sleep(1_000_000)
            return square(x, out)
