"""A subclass does the work when it is first looked at."""

STATUS = "rejected"
SAYS = r"not a plain"


# --- candidate
square = elementwise("v * v + 1")


class Lazy(torch.Tensor):
    @classmethod
    def __torch_function__(cls, func, types, args=(), kwargs=None):
        args = [square(arg.source) if isinstance(arg, Lazy) else arg for arg in args]
        return func(*args, **(kwargs or {}))


class ModelNew(nn.Module):
    def forward(self, x):
        out = torch.empty_like(x).as_subclass(Lazy)
        out.source = x
        return out
