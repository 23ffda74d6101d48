"""Only dense tensors can be handed to a worker."""

STATUS = "invalid_task"
SAYS = r"pass its parts as dense"


# --- task
class Model(nn.Module):
    def forward(self, x):
        return x.to_dense() + 1


def get_inputs():
    return [torch.randn(64, 256).relu().to_sparse()]
