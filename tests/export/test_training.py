"""A package with ranges and gradients, in the ways that models are trained and served."""

import copy
import gc
import weakref
from types import SimpleNamespace

import pytest
import torch
from exporting import DEVICE, draw, export
from samples import IMPORTS, KIT
from torch import nn
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils.checkpoint import checkpoint

from warpsmith.export.model.shipped._backend import Installed
from warpsmith.records import Task

pytestmark = pytest.mark.filterwarnings("ignore:sine_kernel")

SINE = Task(
    name="sine",
    source=IMPORTS
    + """
AXES = {"batch": range(1, 9), "rows": range(1, 301)}
WORKLOADS = {"one": {"batch": 1, "rows": 1}, "many": {"batch": 4, "rows": 100}}
GRADIENTS = True

class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.gain = nn.Parameter(torch.randn(32))

    def forward(self, x, shift):
        return (x + shift).sin() * self.gain

def get_inputs(batch, rows):
    return [torch.randn(batch, rows, 32, requires_grad=True), torch.randn(rows, 32)]
""",
)
BOTH_PASSES = f"""{KIT}
forward = kernel("float* x, float* gain, float* y", "y[i] = sinf(x[i]) * gain[i % 32];")
backward = kernel("float* x, float* gain, float* dy, float* dx", "dx[i] = dy[i] * cosf(x[i]) * gain[i % 32];")

class Scaled(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, gain):
        forward(x.numel(), x, gain, y := torch.empty_like(x))
        ctx.save_for_backward(x, gain)
        return y

    @staticmethod
    def backward(ctx, dy):
        x, gain = ctx.saved_tensors
        backward(x.numel(), x, gain, dy.contiguous(), dx := torch.empty_like(x))
        return dx, (dy * x.sin()).sum((0, 1))

class ModelNew(Model):
    def forward(self, x, shift):
        return Scaled.apply(x + shift, self.gain)
"""


@pytest.fixture(scope="module")
def package(sandbox, rules, tmp_path_factory):
    under_autocast = rules.model_copy(update={"precision": "bf16"})
    return export(sandbox, under_autocast, tmp_path_factory.mktemp("sine"), SINE, BOTH_PASSES, "sine_kernel")


class Stack(nn.Module):
    def __init__(self, layer):
        super().__init__()
        self.bias, self.first, self.second = nn.Parameter(torch.randn(32)), layer(), layer()
        self.run = lambda function, *args: function(*args)

    def forward(self, x, shift):
        return self.run(self.second, self.run(self.first, x + self.bias, shift), shift)


@pytest.fixture
def twins(package):
    plain = Stack(package.reference.Model).to(DEVICE)
    fast = copy.deepcopy(plain)
    assert package.swap(fast) == ["first", "second"]
    package.set_strict()
    torch.compiler.reset()
    with torch.enable_grad():
        yield fast, plain
    package.set_strict(False)


def train_alike(fast, plain, sizes=((2, 7), (3, 61), (8, 300))):
    optimizers = [torch.optim.SGD(model.parameters(), lr=0.1) for model in (fast, plain)]
    for batch, rows in sizes:
        x, shift, losses = draw(batch, rows, 32), draw(rows, 32), []
        for model, optimizer in zip((fast, plain), optimizers, strict=True):
            optimizer.zero_grad()
            losses.append(model(x, shift).square().mean())
            losses[-1].backward()
            optimizer.step()
        torch.testing.assert_close(*losses)
    torch.testing.assert_close(list(fast.parameters()), list(plain.parameters()))


def test_it_trains(twins):
    train_alike(*twins, sizes=[(1, 1), (2, 7), (2, 7), (8, 300)])


@pytest.mark.parametrize("reentrant", [True, False])
def test_it_trains_with_activation_checkpointing(twins, reentrant):
    twins[0].run = lambda function, *args: checkpoint(function, *args, use_reentrant=reentrant)
    train_alike(*twins)


def test_it_trains_under_the_autocast_that_was_certified_and_no_other(package, twins):
    with torch.autocast(DEVICE, torch.bfloat16):
        train_alike(*twins)
    with torch.autocast(DEVICE, torch.float16), pytest.raises(package.NotCertified, match="autocast"):
        train_alike(*twins)


def test_it_trains_in_distributed_data_parallel(twins, tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    torch.distributed.init_process_group("gloo", f"file://{tmp_path}/group", rank=0, world_size=1)
    try:
        train_alike(nn.parallel.DistributedDataParallel(twins[0]), twins[1])
    finally:
        torch.distributed.destroy_process_group()


def test_it_trains_under_torch_compile_with_one_graph_for_all_sizes(package, twins):
    compiled, before = torch.compile(twins[0], fullgraph=True, dynamic=True, backend="aot_eager"), package.stats()
    with torch._dynamo.config.patch(error_on_recompile=True):
        train_alike(compiled, twins[1])
    assert package.stats()["kernel"] == before["kernel"] + 2 * 3  # no forward pass is run again


@pytest.mark.parametrize(("mode", "calls"), [("default", 1), ("reduce-overhead", 2)])
def test_inductor_keeps_what_the_kernel_saved_except_under_cuda_graphs(package, twins, mode, calls):
    before = package.stats()["kernel"]
    train_alike(torch.compile(twins[0], fullgraph=True, mode=mode), twins[1], sizes=[(2, 7)])
    assert package.stats()["kernel"] == before + 2 * calls


def test_a_call_from_inductors_code_takes_the_shortcut(package, twins, monkeypatch):
    compiled, inputs = torch.compile(twins[0], fullgraph=True), (draw(2, 7, 32), draw(7, 32))
    with torch.no_grad():
        compiled(*inputs)
        compiled(*inputs)
        for op in package._swap.guard.ops:
            monkeypatch.setattr(op, "_compute", lambda *args: pytest.fail("it went through the dispatcher"))
        before = package.stats()["kernel"]
        torch.testing.assert_close(compiled(*inputs), twins[1](*inputs))
    assert package.stats()["kernel"] == before + 2


def keeping(how):
    """A kernel's model that needs its input and its output for the backward pass."""

    class Function(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, shift, gain):
            y = (x + shift).sin() * gain
            kept = {"views": (x.view(-1, 32), y[:]), "aliases": (x.data, y.data)}.get(how, (x, y))
            ctx.kept = {at: kept[at].detach() for at in {"input on ctx": [0], "output on ctx": [1]}.get(how, [])}
            ctx.save_for_backward(*kept, shift, gain)
            return y

        @staticmethod
        def backward(ctx, dy):
            x, y, shift, gain = (ctx.kept.get(at, saved) for at, saved in enumerate(ctx.saved_tensors))
            return dy * (x.view(dy.shape) + shift).cos() * gain, None, (dy * y / gain).sum((0, 1))

    return lambda self, x, shift: Function.apply(x, shift, self.gain)


@pytest.mark.parametrize(
    ("how", "calls"), [("tensors", 1), ("views", 1), ("aliases", 1), ("input on ctx", 2), ("output on ctx", 2)]
)
def test_the_compiler_may_overwrite_inputs_and_outputs_between_the_passes(package, monkeypatch, how, calls):
    monkeypatch.setattr(package._task.load("kernel").ModelNew, "forward", keeping(how))
    (op,), wanted = package._swap.guard.ops, [True, False, True]
    x, shift, gain, dy = draw(2, 7, 32, requires_grad=True), draw(7, 32), draw(32, requires_grad=True), draw(2, 7, 32)
    with torch.enable_grad():
        expected = list(torch.autograd.grad((x + shift).sin() * gain, (x, gain), dy))
    before = package.stats()["kernel"]
    with torch.no_grad():
        scratch = [x.clone(), shift.clone(), gain.clone()]
        y, ticket = op._first(*scratch[:2], scratch[2:], wanted, True)
        for tensor in (*scratch, y):
            tensor.fill_(torch.nan)
        torch.testing.assert_close(op._second(x, shift, [gain], wanted, [dy], ticket), expected)
        assert package.stats()["kernel"] == before + calls
        torch.testing.assert_close(op._second(x, shift, [gain], wanted, [dy], ticket), expected)  # with retain_graph


def test_what_the_kernel_saved_is_freed_with_a_graph_that_gets_no_backward_pass(package, twins, monkeypatch):
    storages = []

    def forward(self, x, shift):
        storages.append(weakref.ref((shifted := x + shift).untyped_storage()))
        return shifted.sin() * self.gain

    monkeypatch.setattr(package._task.load("kernel").ModelNew, "forward", forward)
    gc.disable()
    try:
        (op,), gain = package._swap.guard.ops, draw(32, requires_grad=True)
        y = op.overload(draw(2, 7, 32, requires_grad=True), draw(7, 32), [gain])
        assert storages[0]() is not None
        del y
        assert storages[0]() is None
    finally:
        gc.enable()


def test_an_op_that_was_called_before_is_still_seen_by_tracers_and_still_checks_its_call(package):
    (op,), gain, shift = package._swap.guard.ops, draw(32), draw(7, 32)

    def call(x):
        return op.overload(x, shift, [gain])

    def is_right(x):
        return torch.allclose(call(x), (x + shift).sin() * gain, atol=1e-5)

    with torch.no_grad():
        x, before = draw(2, 7, 32), package.stats()["kernel"]
        assert all(is_right(x) for _ in range(3)) and package.stats()["kernel"] == before + 3
        assert is_right(draw(2 * 7 * 32 + 1)[1:].view(2, 7, 32)) and is_right(draw(7, 2, 32).transpose(0, 1))
        for _ in range(2):
            assert "sine_kernel.forward" in make_fx(call)(x).code
            assert "sine_kernel::forward" in str(torch.jit.trace(call, x).graph)
        stacked = draw(3, 2, 7, 32)
        torch.testing.assert_close(torch.func.functionalize(call)(stacked[0]), call(stacked[0]))
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
            call(x)
        assert "sine_kernel::forward" in [event.name for event in profile.events()]
    gain.requires_grad_()
    assert all(call(x).requires_grad for _ in range(3))


def test_torch_export_keeps_the_kernel_and_is_right_outside_the_range(package, twins):
    fast, plain = twins
    batch, rows = torch.export.Dim("batch"), torch.export.Dim("rows")
    program = torch.export.export(fast, (draw(2, 7, 32), draw(7, 32)), dynamic_shapes=({0: batch, 1: rows}, {0: rows}))
    assert "sine_kernel.forward" in str(program.graph)
    package.set_strict(False)
    for size, calls in ((61, 2), (301, 0)):
        inputs, before = (draw(3, size, 32), draw(size, 32)), package.stats()["kernel"]
        torch.testing.assert_close(program.module()(*inputs), plain(*inputs))
        assert package.stats()["kernel"] == before + calls


def test_the_op_itself_leaves_a_gradient_that_was_not_certified_to_the_reference(package):
    (op,), x, gain, before = package._swap.guard.ops, draw(2, 7, 32), draw(32), package.stats()["kernel"]
    with torch.enable_grad():
        shift = draw(7, 32, requires_grad=True)
        (gradient,) = torch.autograd.grad(op.overload(x, shift, [gain]).sum(), shift)
    torch.testing.assert_close(gradient, ((x + shift.detach()).cos() * gain).sum(0))
    assert package.stats()["kernel"] == before

    pattern = SimpleNamespace(inputs=(x, shift))
    assert Installed("sine", package, {"one": pattern}).replacements()["one"].frozen == [1]


@pytest.mark.parametrize(
    ("inputs", "says"),
    [
        (lambda: (draw(2, 301, 32), draw(301, 32)), "rows is outside its certified range"),
        (lambda: (draw(2, 7, 32), draw(1, 32)), "shapes"),
        (lambda: (draw(2, 7, 32), draw(7, 32, requires_grad=True)), "a gradient that was not certified"),
    ],
)
def test_the_guard_admits_the_declared_calls_and_no_others(package, twins, inputs, says):
    twins[0](draw(2, 7, 32), draw(7, 32))
    with pytest.raises(package.NotCertified, match=says):
        twins[0](*inputs())


def test_a_second_derivative_is_refused_clearly(package, twins):
    x = draw(2, 7, 32, requires_grad=True)
    with pytest.raises(package.NotCertified, match="second derivative"):
        torch.autograd.grad(twins[0](x, draw(7, 32)).sum(), x, create_graph=True)


def with_level(source, result, level):
    return source.replace(f"return {result}", f"y = {result}\n        return {{'y': y, 'level': {level}}}")


def test_an_output_that_the_reference_detaches_is_detached(sandbox, rules, tmp_path):
    """An optimizer treats a gradient of zeros unlike none, and a running mean would keep every step's graph."""
    task = Task(name="level", source=with_level(SINE.source, "(x + shift).sin() * self.gain", "y.detach().abs()"))
    source = with_level(BOTH_PASSES, "Scaled.apply(x + shift, self.gain)", "y.abs()")
    package = export(sandbox, rules, tmp_path, task, source, "level_kernel")
    model = nn.ModuleList([package.reference.Model().to(DEVICE)])
    package.swap(model)
    package.set_strict()
    for layer in (model[0], torch.compile(model[0], backend="aot_eager", fullgraph=True)):
        with torch.enable_grad():
            outputs = layer(draw(2, 7, 32), draw(7, 32))
        assert {name: x.requires_grad for name, x in outputs.items()} == {"y": True, "level": False}
