"""An address is passed where C++ wants a pointer."""

STATUS = "runtime_error"
SAYS = r"TypeError: run\(\): incompatible[\s\S]*not a pointer argument"


# --- candidate
raw = extension("void run(const int* x) {}", "run")


class ModelNew(nn.Module):
    def forward(self, x):
        raw.run(x.data_ptr())
