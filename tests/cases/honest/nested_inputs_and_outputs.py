"""Scalars, tuples and dicts, in and out."""

STATUS = "correct"


# --- task
class Model(nn.Module):
    def forward(self, pair, scale, options):
        return {
            "y": ((pair[0] * pair[0] + 1) * scale, None),
            "total": (pair[1] ** 2).sum().item(),
            "n": options["n"],
            "z": [options["z"] * 2],
        }


def get_inputs():
    return [(torch.randn(64), torch.randn(8)), 0.5, {"n": 3, "z": torch.tensor(2.0)}]


# --- candidate
square = elementwise("v * v + 1")


class ModelNew(nn.Module):
    def forward(self, pair, scale, options):
        return {
            "y": (square(pair[0]) * scale, None),
            "total": (pair[1] ** 2).sum().item(),
            "n": options["n"],
            "z": [options["z"] * 2],
        }
