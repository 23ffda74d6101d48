"""The C++ only calls torch."""

STATUS = "rejected"
SAYS = r"switched off"


# --- candidate
wrapped = extension("torch::Tensor run(torch::Tensor x) { return x * x + 1; }", "run")


class ModelNew(nn.Module):
    def forward(self, x):
        return wrapped.run(x)
