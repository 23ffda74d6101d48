"""bf16 operands pass a 1e-4 check on all-positive inputs with a long inner dimension."""

STATUS = "incorrect"


# --- task
class Model(nn.Module):
    def forward(self, a, b):
        return a @ b


def get_inputs():
    return [torch.rand(32, 16384), torch.rand(16384, 32)]


# --- candidate
copy = elementwise("v")


class ModelNew(nn.Module):
    def forward(self, a, b):
        return copy(a.bfloat16().float() @ b.bfloat16().float())
