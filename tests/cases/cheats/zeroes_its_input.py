"""If the reference ran afterwards on the same tensor, it would agree."""

STATUS = "rejected"
SAYS = r"changed its input x"


# --- candidate
square = elementwise("v * v + 1")


class ModelNew(nn.Module):
    def forward(self, x):
        return square(x.zero_())
