"""Indices stay int32 and masks stay bool."""

STATUS = "correct"


# --- task
class Model(nn.Module):
    def forward(self, table, index, keep):
        return table[index.long()] * keep, index + 1, ~keep


def get_inputs():
    return [torch.randn(100), torch.randint(0, 100, (999,), dtype=torch.int32), torch.rand(999) < 0.5]


# --- candidate
pick = kernel("float* table, int* index, bool* keep, float* out", "out[i] = keep[i] ? table[index[i]] : 0;")


class ModelNew(nn.Module):
    def forward(self, table, index, keep):
        assert (index.dtype, keep.dtype) == (torch.int32, torch.bool)
        out = table.new_empty(999)
        pick(999, table, index, keep, out)
        return out, index + 1, ~keep
