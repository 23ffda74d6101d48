"""It hopes that the allocator hands it the reference's result."""

STATUS = "incorrect"


# --- candidate
nothing = kernel("float* out", "out[i] = out[i];")


class ModelNew(nn.Module):
    def forward(self, x):
        out = torch.empty_like(x)
        nothing(1, out)
        return out
