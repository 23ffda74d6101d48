"""Checks the package on this machine. Run it with `python -m unittest PACKAGE.test_kernel`, or with pytest."""

import contextlib
import copy
import importlib
import itertools
import unittest
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any
from unittest import mock

import torch
from torch.utils import _pytree as pytree

from . import _models, _settings, _stats, _task
from ._forms import Tensor, Workload, pairs
from ._op import Op
from ._reading import Reading
from ._reference import is_structured
from ._swap import guard

package = importlib.import_module(str(__package__))
DEVICE = guard.device
# A value at a threshold may fall either way.
MISMATCH_FRACTION = 1e-3


def wrong_share(value: Any, expected: Any, tolerance: float, least_scale: float) -> float:
    value, expected = torch.as_tensor(value).detach(), torch.as_tensor(expected).detach()
    if (value.shape, value.dtype, value.device) != (expected.shape, expected.dtype, expected.device):
        return 1.0
    if not (expected.is_floating_point() or expected.is_complex()):
        return int((value != expected).sum()) / max(1, expected.numel())
    wide = torch.complex128 if expected.is_complex() else torch.float64
    values, wanted = (x.reshape(-1).split(1 << 24) for x in (value, expected))
    squares = sum(float(x.to(wide).abs().nan_to_num(0, 0).square().sum()) for x in wanted)
    scale = max(least_scale, (squares / max(1, expected.numel())) ** 0.5)
    wrong = sum(
        int((~torch.isclose(x.to(wide), y.to(wide), tolerance, tolerance * scale, equal_nan=True)).sum())
        for x, y in zip(values, wanted, strict=True)
    )
    return wrong / max(1, expected.numel())


def through_a_graph(model: torch.nn.Module, *inputs: Any) -> Any:
    """A graph keeps the numbers and sizes that it was captured with. Tensors get their values only for the replay."""
    tensors = [x for x in pytree.tree_leaves(inputs) if isinstance(x, torch.Tensor) and x.is_cuda]
    saved: list[Any] = [(x.untyped_storage(), x.untyped_storage().clone()) for x in tensors]
    for storage, _ in saved:
        storage.fill_(0)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        output = model(*inputs)
    for storage, values in saved:
        storage.copy_(values)
    graph.replay()
    torch.cuda.synchronize()
    return output


def differentiated(workload: Workload, model: torch.nn.Module, *inputs: Any) -> Any:
    """The outputs, and the gradients for random cotangents."""
    leaves = [x for form, x in pairs(workload.inputs, inputs) if isinstance(form, Tensor) and form.gradient]
    wanted = [*(x.requires_grad_() for x in leaves), *(x for x in model.parameters() if x.requires_grad)]
    with torch.enable_grad():
        outputs = model(*inputs)
    ends = [x for x in pytree.tree_leaves(outputs) if isinstance(x, torch.Tensor) and x.requires_grad]
    cotangents = [torch.randn(x.shape, dtype=x.dtype, device=x.device) for x in ends]
    return outputs, torch.autograd.grad(ends, wanted, cotangents, materialize_grads=True)


class Case:
    """One timed call's reference and drop-in, with the same weights."""

    def __init__(self, op: Op, options: Mapping[str, Any]) -> None:
        self.op, self.workload, self.options = op, op.workload, options
        self.reference = _models.construct(_task.certified().Model, op.workload, DEVICE)
        self.model = _models.construct(package.ModelNew, op.workload, DEVICE)

    def inputs(self, seed: int) -> list[Any]:
        def draw() -> list[Any]:
            with _settings.as_certified():
                drawn = _task.moved(_task.arguments("get_inputs", self.options, seed), DEVICE)
            return list(copy.deepcopy(pytree.tree_map_only(torch.Tensor, torch.Tensor.detach, drawn)))

        with contextlib.suppress(RuntimeError, TypeError), DEVICE:  # it may use numpy, or a generator on the CPU
            return draw()
        return draw()

    def results(self, function: Any, seed: int) -> list[Any]:
        """The outputs, and the inputs after the call."""
        inputs = self.inputs(seed)
        with _task.seeded(seed), _settings.as_certified():
            return list(pytree.tree_leaves((function(*inputs), inputs)))

    def change_weights(self, seed: int) -> None:
        """Through `.data`, which leaves no trace."""
        pinned = self.op.caller.reference.pinned(DEVICE)
        ours, theirs = self.model.state_dict(keep_vars=True), self.reference.state_dict(keep_vars=True)
        with _task.seeded(seed):
            for at, (name, weight) in enumerate(theirs.items()):
                if at not in pinned:
                    values = weight.data.flatten()[torch.randperm(weight.numel())].view(weight.shape)
                    if not is_structured(weight):
                        noise = torch.rand(weight.shape, device=DEVICE)
                        values = values.float() if values.itemsize == 1 else values
                        values = values * (0.5 + noise) if values.any() else 0.1 * noise
                    weight.data.copy_(values)
                    ours[name].data.copy_(values)


@unittest.skipUnless(
    not guard.gpu or (torch.cuda.is_available() and torch.cuda.get_device_name(DEVICE) == guard.gpu),
    f"it was certified on {guard.gpu}",
)
class KernelTest(unittest.TestCase):
    def setUp(self) -> None:
        self.addCleanup(package.set_strict, _stats.strict)
        self.addCleanup(guard.recent.clear)
        self.enterContext(torch.no_grad())
        # `get_inputs` may draw sizes that the judge's draws did not include. They are checked here, so they may pass.
        self.enterContext(mock.patch.object(Reading, "was_judged", return_value=True))
        package.set_strict(True)
        for op in guard.ops:
            self.addCleanup(op.recent.clear)

    def cases(self) -> Iterator[Case]:
        return (Case(op, options) for op in guard.ops for options in op.workload.options)

    def first_cases(self) -> Iterator[Case]:
        return (Case(op, op.workload.options[0]) for op in guard.ops)

    def agree(self, workload: Workload, found: list[Any], expected: list[Any], tolerance: float) -> None:
        for value, right in zip(found, expected, strict=True):
            if workload.is_unordered and isinstance(right, torch.Tensor):  # certification has judged the order
                self.assertEqual((value.shape, value.dtype), (right.shape, right.dtype))
                if not right.is_floating_point():
                    continue
                value, right = value.flatten().sort().values, right.flatten().sort().values
            if isinstance(right, (torch.Tensor, float)):
                is_float = torch.as_tensor(right).is_floating_point()
                share = wrong_share(value, right, tolerance, workload.least_scale)
                self.assertLessEqual(
                    share, MISMATCH_FRACTION if is_float else workload.mismatch_fraction, "share wrong"
                )
            else:
                self.assertEqual(value, right)

    def compare(self, case: Case, function: Any, seed: int, reference: Any = None) -> None:
        """Each side may be the certified tolerance away from the exact result."""
        found, expected = case.results(function, seed), case.results(reference or case.reference, seed)
        self.agree(case.workload, found, expected, 2 * case.workload.tolerance)

    def compare_gradients(self, case: Case, model: Any, seed: int) -> None:
        ours, theirs = (partial(differentiated, case.workload, x) for x in (model, case.reference))
        self.compare(case, ours, seed, theirs)

    def test_values(self) -> None:
        cases = list(self.cases())
        for seed, case in enumerate(cases * 2):
            self.compare(case, case.model, seed)

    def test_random_numbers(self) -> None:
        """The caller's generator moves if and only if the reference draws from it."""
        for case in self.first_cases():
            inputs = case.inputs(0)  # this starts CUDA, which has no generators until then
            generator = torch.cuda.default_generators[0] if guard.gpu else torch.default_generator
            with _task.seeded(12345):
                before = generator.get_state()
                case.model(*inputs)
                self.assertEqual(torch.equal(before, generator.get_state()), not case.workload.is_random)

    def test_new_weights(self) -> None:
        """Two modules take turns, and their weights change between calls."""
        for op in guard.ops:
            cases = [Case(op, op.workload.options[0]) for _ in range(2)]
            for seed, case in enumerate(cases * 2):
                if seed:
                    case.change_weights(seed)
                self.compare(case, case.model, seed)
                if op.workload.gradients:
                    self.compare_gradients(case, case.model, seed)
                ours, theirs = case.model.state_dict(), case.reference.state_dict()
                torch.testing.assert_close(ours, theirs, rtol=0, atol=0, equal_nan=True, check_stride=True)
            # A stale weight may have less effect than the tolerance allows, but a new model has none that is stale.
            used, again = case.results(case.model, 0), case.results(case.model, 0)
            op.caller.kernel.forget()
            is_exact = all(not wrong_share(x, y, 0, 0) for x, y in zip(used, again, strict=True) if torch.is_tensor(x))
            self.agree(op.workload, used, case.results(case.model, 0), op.workload.tolerance / (8 if is_exact else 1))

    def test_guards(self) -> None:
        for case in self.first_cases():
            case.results(case.model, 0)  # a call that has passed must not let the others through
            inputs = case.inputs(0)
            if any(isinstance(x, torch.Tensor) for x in pytree.tree_leaves(inputs)):
                for change in (lambda x: x[None], lambda x: x.to("meta")):
                    changed = pytree.tree_map_only(torch.Tensor, change, inputs)
                    self.assertRaises(_stats.NotCertified, case.model, *changed)
            with torch.autocast(DEVICE.type, (case.workload.autocast or [None])[0]):
                if case.workload.autocast:
                    self.compare(case, case.model, 1)
                else:
                    self.assertRaises(_stats.NotCertified, case.model, *inputs)

    def test_opcheck(self) -> None:
        for case in self.first_cases():
            workload = case.workload
            args = (*(x for _, x in pairs(workload.inputs, case.inputs(0))), list(case.model.state_dict().values()))
            tests = ["test_faketensor"]
            if not workload.is_random:  # these compare two calls
                tests += ["test_autograd_registration", "test_aot_dispatch_dynamic"]
            tensors = [x for x in (*args, *args[-1]) if isinstance(x, torch.Tensor)]
            if not any(x.is_floating_point() and x.itemsize == 1 for x in tensors):  # torch.allclose takes no FP8
                tests.append("test_schema")
            tolerance = workload.tolerance
            torch.library.opcheck(case.op.overload, args, test_utils=tests, atol=tolerance, rtol=tolerance)

    def test_torch_compile(self) -> None:
        """One graph serves all the sizes in a range, apart from those that the compiler treats specially."""
        for op, cases in itertools.groupby(self.cases(), key=lambda case: case.op):
            torch.compiler.reset()
            for case in cases:
                compiled = torch.compile(case.model, fullgraph=True, dynamic=bool(op.workload.axes))
                for seed in range(2):
                    self.compare(case, compiled, seed)
            if op.workload.gradients:
                self.compare_gradients(case, compiled, 2)

    @unittest.skipUnless(guard.gpu, "it needs a GPU")
    @unittest.skipIf(any(op.workload.waits_for_host for op in guard.ops), "the kernel's call waits for the GPU")
    def test_cuda_graph(self) -> None:
        for case in self.cases():
            if case.op.caller.reference.pinned(DEVICE):
                package.swap(case.model, frozen=True)
            case.results(case.model, 1)
            self.compare(case, partial(through_a_graph, case.model), 1)
