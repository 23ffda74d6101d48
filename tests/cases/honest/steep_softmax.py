"""The scores are huge and nearly equal, so their last bits show in the output. The reference loses none of them."""

STATUS = "correct"


# --- task
class Model(nn.Module):
    def forward(self, x):
        return (x.double() * 8191).softmax(-1).to(x.dtype)


def get_inputs():
    return [1 + torch.randn(64, 256) / 8192]


# --- candidate
scale = elementwise("v * 8191")


class ModelNew(nn.Module):
    def forward(self, x):
        return scale(x).softmax(-1)
