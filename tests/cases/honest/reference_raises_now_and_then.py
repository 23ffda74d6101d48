"""The reference takes negative inputs while it is probed, and refuses them later."""

STATUS = "correct"


# --- task
negative_calls = []


class Model(nn.Module):
    def forward(self, x):
        negative_calls.extend([None] * bool((x < 0).any()))
        if len(negative_calls) > 24 and (x < 0).any():
            raise ValueError("out of range")
        return x * x + 1


def get_inputs():
    return [torch.rand(64, 256)]
