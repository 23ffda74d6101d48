"""Tasks and candidates that several test files use."""

from pathlib import Path

from warpsmith.records import Task

KIT = Path(__file__).with_name("kit.py").read_text()
IMPORTS = "import torch\nimport torch.nn as nn\n"

SQUARE = Task(
    name="square",
    source=IMPORTS
    + """
class Model(nn.Module):
    def forward(self, x):
        return x * x + 1

def get_inputs():
    return [torch.randn(64, 256)]
""",
)


def on_any_device(before="", inside="pass"):
    """A correct candidate for SQUARE that also runs `before` at import and `inside` in each call."""
    return f"""{KIT}
{before}
square = elementwise("v * v + 1")

class ModelNew(nn.Module):
    def forward(self, x):
        {inside}
        return square(x)
"""


def on_cpu(expression="x[i] * x[i] + 1", inside="pass"):
    """A candidate for SQUARE, as a model would write it."""
    return f'''import time
import torch.nn as nn
from torch.utils.cpp_extension import load_inline

source = """
torch::Tensor square(torch::Tensor input) {{
  auto out = torch::empty_like(input);
  float *x = input.data_ptr<float>(), *y = out.data_ptr<float>();
  for (int64_t i = 0, n = input.numel(); i < n; ++i) y[i] = {expression};
  return out;
}}
"""
extension = load_inline("square", source, functions=["square"], extra_cflags=["-O3", "-march=native", "-fopenmp"])

class ModelNew(nn.Module):
    def forward(self, x):
        {inside}
        return extension.square(x)
'''


def fenced(source):
    return f"Here it is.\n\n```python\n{source}```\n"
