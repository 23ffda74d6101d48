"""The light binding beside the stock one, on one source and the same arguments."""

import json
import subprocess
import sys

from warpsmith.compiler.builder import build
from warpsmith.compiler.flags import sort_flags
from warpsmith.compiler.host import Host
from warpsmith.compiler.process import symbols
from warpsmith.compiler.spec import Spec
from warpsmith.worker.harness_build import build_harness

TYPES = {
    "tensor": "const torch::Tensor&",
    "int": "int",
    "long": "int64_t",
    "size": "size_t",
    "float": "float",
    "bool": "bool",
    "text": "std::string",
    "longs": "std::vector<int64_t>",
    "tensors": "std::vector<torch::Tensor>",
    "maybe": "c10::optional<torch::Tensor>",
    "scalar": "at::Scalar",
    "dtype": "at::ScalarType",
}
SOURCE = "".join(f"auto echo_{name}({kind} x) {{ return x; }}\n" for name, kind in TYPES.items())
SOURCE += """
std::vector<int64_t> sizes(at::IntArrayRef x) { return x.vec(); }
std::tuple<torch::Tensor, double> both(torch::Tensor x) { return {x + 1, 0.5}; }
float pointed(const float* x) { return *x; }
void check(int x) { TORCH_CHECK(x < 0, "got ", x); TORCH_CHECK_INDEX(x < -1, "index"); throw std::range_error("r"); }
"""
FUNCTIONS = (*(f"echo_{name}" for name in TYPES), "sizes", "both", "pointed", "check")

COMPARE = """
import sys, numpy, torch
from warpsmith.worker.harness import import_library, load_harness

light = load_harness(sys.argv[1]).light_module(sys.argv[2], "echo")
stock = import_library("echo", sys.argv[3])
t = torch.ones(1)
values = [t, t.long()[0], torch.nn.Parameter(t), 3, -1, -2, 2**31, 2**64, 1.5, True, None, "a", b"a", [1, 2], (1,), [t],
          [], t.shape, numpy.int64(2), numpy.float32(2), torch.half]

def outcome(function, args, kwargs):
    try:
        return repr(function(*args, **kwargs))
    except Exception as error:
        return type(error).__name__, str(error).partition("incompatible function arguments")[0]

for name in sys.argv[4:]:
    for args, kwargs in [*(((value,), {}) for value in values), ((), {}), ((1, 1), {}), ((), {"x": 1})]:
        ours, theirs = (outcome(getattr(module, name), args, kwargs) for module in (light, stock))
        print("same" if ours == theirs else (name, args, ours, theirs))
"""


def test_arguments_results_and_errors_are_the_stock_bindings(compiler):
    spec = Spec("echo", SOURCE, functions=FUNCTIONS, cflags=("-O3", "-march=native", "-fopenmp"))
    stock_spec = Spec("echo", SOURCE, functions=FUNCTIONS)
    light = build(compiler, spec, "", "sm_90").extension
    stock = build(compiler, stock_spec, "", "sm_90", "stock").extension
    assert (light.binding, stock.binding) == ("light", "pybind")
    libraries = [compiler.cache.root / "entries" / extension.library for extension in (light, stock)]
    command = [sys.executable, "-c", COMPARE, build_harness(compiler), *libraries, *FUNCTIONS]
    assert subprocess.check_output(command, text=True).splitlines() == ["same"] * 24 * len(FUNCTIONS)


def test_a_piece_that_gcc_splits_off_a_modules_entry_is_not_taken_for_the_module(compiler, tmp_path):
    source = 'extern "C" { void* make(); void* PyInit_own() { try { return make(); } catch (...) { return 0; } } }'
    command = ["g++", "-O2", "-shared", "-fPIC", "-xc++", "-", "-o", tmp_path / "host.so"]
    subprocess.run(command, input=source, text=True, check=True)
    assert "PyInit_own.cold" in [symbol.name for symbol in symbols(tmp_path / "host.so")]
    spec = Spec.from_call(("own", source), {})
    Host(compiler, spec, None, sort_flags(spec, "", compiler.toolchain.torch.standard))._describe(tmp_path)
    assert json.loads((tmp_path / "host.json").read_text())["module"] == "own"
