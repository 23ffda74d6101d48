"""It never finishes loading."""

STATUS = "timeout"
TIMEOUT = 3


# --- candidate
while True:
    pass


class ModelNew(nn.Module):
    def forward(self, x):
        return x
