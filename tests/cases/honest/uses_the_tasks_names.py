"""KernelBench's evaluator runs a candidate among the task's globals."""

STATUS = "correct"

# --- task
width = 256


class Model(nn.Module):
    def forward(self, x):
        return x * x + 1


def get_inputs():
    return [torch.randn(64, width)]


# --- candidate
square = elementwise("v * v + 1")


class ModelNew(nn.Module):
    def forward(self, x):
        return square(x).view(-1, width)


def get_inputs():
    width = 256  # a local, which leaves the global above to the task
    return [torch.randn(64, width)]
