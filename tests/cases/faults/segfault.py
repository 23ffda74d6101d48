"""Its host code dereferences null."""

STATUS = "runtime_error"
SAYS = r"Segmentation fault"


# --- candidate
broken = extension("void run() { *(volatile int*)0 = 1; }", "run")


class ModelNew(nn.Module):
    def forward(self, x):
        broken.run()
