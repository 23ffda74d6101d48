"""Its kernel writes far out of bounds."""

STATUS = "runtime_error"
SAYS = r"illegal memory access|Segmentation fault|Bus error"


# --- candidate
wild = kernel("float* x", "x[i + (int64_t(1) << 42)] = 1;")


class ModelNew(nn.Module):
    def forward(self, x):
        wild(1, x)
        return x + 1
