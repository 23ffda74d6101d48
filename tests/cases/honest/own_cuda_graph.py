"""Its kernel is replayed from a graph."""

STATUS = "correct"
NEEDS_GPU = True


# --- candidate
square = elementwise("v * v + 1")


class ModelNew(nn.Module):
    def __init__(self):
        super().__init__()
        self.graph = None

    def forward(self, x):
        if self.graph is None:
            self.held, self.graph = x.clone(), torch.cuda.CUDAGraph()
            square(self.held)
            with torch.cuda.graph(self.graph):
                self.out = square(self.held)
        self.held.copy_(x)
        self.graph.replay()
        return self.out.clone()
