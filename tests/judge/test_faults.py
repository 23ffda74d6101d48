"""What a candidate is told of its own crash and its own output."""

import contextlib
from unittest import mock

import pytest
import torch
from samples import ROWS, SQUARE, candidate, on_cpu

from warpsmith.compiler.discover import discover
from warpsmith.compiler.places import source_places
from warpsmith.compiler.spec import Spec
from warpsmith.host.devices import choose_devices
from warpsmith.host.options import Options
from warpsmith.judge.checks import check
from warpsmith.judge.failures import Failed
from warpsmith.judge.faults import kernel_place
from warpsmith.records import Rules, Status
from warpsmith.sandbox.compiling import machine_code
from warpsmith.sandbox.hints import with_hint
from warpsmith.sandbox.local import LocalBackend
from warpsmith.sandbox.pipeline import Pipeline
from warpsmith.sandbox.source import parse_source

RULES = Rules(language="cpp", baselines=("eager",))
STRAY = """
__device__ __forceinline__ void put(float* out, long at, float value) {
  out[at] = value;  // here
}

__global__ void square(const float* x, float* out) {
  put(out, 1L << 36, x[0]);  // from here
}
torch::Tensor run(torch::Tensor x) {
  auto out = torch::empty_like(x);
  square<<<1, 1>>>(x.data_ptr<float>(), out.data_ptr<float>());
  return out;
}
"""


@pytest.fixture(scope="module")
def cpu():
    with contextlib.closing(Pipeline(LocalBackend(choose_devices("cpu"), Options()))) as pipeline:
        yield pipeline


def line_of(source, text):
    return next(number for number, line in enumerate(source.split("\n"), 1) if text in line)


def test_a_crash_in_a_parallel_loop_names_the_line_of_cpp_and_keeps_what_was_printed(cpu):
    loop = """0;
  printf("got this far\\\\n");
  at::parallel_for(0, 2, 1, [=](int64_t begin, int64_t end) {
    y[begin + (1L << 44)] = 1;
  })"""
    source = on_cpu(loop)
    verdict = cpu.evaluate(SQUARE, source, RULES)
    assert (verdict.status, verdict.printed) == (Status.RUNTIME_ERROR, "got this far")
    assert verdict.message.startswith(f"line {line_of(source, '1L << 44')}: it crashed here\n    y[begin +")
    assert f"line {line_of(source, 'extension.square(x)')}: called from forward" in verdict.message


def test_a_crash_that_overwrote_the_stack_is_no_timeout(cpu):
    overflow = "volatile float few[8], *at = few; while (count--) *at++ = 1.5f; return 0;"
    source = on_cpu(f"[](int count) __attribute__((noipa)) {{ {overflow} }}(24)")
    verdict = cpu.evaluate(SQUARE, source, RULES)
    assert verdict.status is Status.RUNTIME_ERROR
    assert f"line {line_of(source, 'extension.square(x)')}: " in verdict.message


def test_a_crash_outside_the_extension_names_the_line_of_python(cpu):
    source = on_cpu(inside="import ctypes; ctypes.string_at(8)")
    message = cpu.evaluate(SQUARE, source, RULES).message
    assert message.startswith(f"line {line_of(source, 'string_at')}: it crashed in forward")


def test_printed_output_is_bounded_and_keeps_both_ends(cpu):
    verdict = cpu.evaluate(SQUARE, on_cpu(inside="print('first', 'x' * 9000, 'last')"), RULES)
    assert verdict.status is Status.CORRECT
    assert (verdict.printed[:5], verdict.printed[-4:], len(verdict.printed) < 3100) == ("first", "last", True)


def test_weights_that_a_candidate_prints_are_not_the_next_candidates(cpu):
    source = "class ModelNew(Model):\n    def forward(self, x):\n        print(self.weight.tolist())\n        return -x"
    first, second = (cpu.evaluate(ROWS, source, RULES) for _ in range(2))
    assert (first.status, first.printed[0]) == (Status.INCORRECT, "[")
    assert first.printed != second.printed


def test_the_sanitizers_report_becomes_the_candidates_lines():
    """The report is model-written, in the form that the tool's manual shows."""
    output = """========= COMPUTE-SANITIZER
========= Invalid __global__ write of size 4 bytes
=========     at put(float *, long, float)+0x70 in /tmp/work/cuda_sources:3
=========     by thread (0,0,0) in block (0,0,0)
=========     Address 0x7f0000000000 is out of bounds
=========         Device Frame: square(const float *, float *)+0x60 in cuda_sources:7
=========
========= ERROR SUMMARY: 1 error
"""
    source = candidate(STRAY)
    lines = kernel_place(output, source, [Spec("other", cuda="\n" * 9), Spec("k", cuda=STRAY)]).splitlines()
    assert lines[0] == f"line {line_of(source, '// here')}: Invalid __global__ write of size 4 bytes"
    assert lines[2] == f"line {line_of(source, '// from here')}: called from here"
    assert lines[4] == "by thread (0,0,0) in block (0,0,0)"
    assert kernel_place("========= ERROR SUMMARY: 0 errors\n", source, []) == ""


@pytest.mark.gpu
def test_a_kernels_stray_write_is_put_at_its_line(sandbox, rules):
    source = candidate(STRAY)
    assert sandbox.locate(SQUARE, source, rules).startswith(f"line {line_of(source, '// here')}: Invalid __global__")


RACY = """
__device__ __forceinline__ float beside(const volatile float* row) {
  return row[threadIdx.x ^ 32];  // read
}

template <int Scale>
__global__ void swap_halves(const float* x, float* out) {
  __shared__ volatile float row[64];
  row[threadIdx.x] = Scale * x[threadIdx.x];  // written
  out[threadIdx.x] = beside(row);  // from here
}
torch::Tensor run(torch::Tensor x) {
  auto out = torch::empty_like(x);
  swap_halves<2><<<1, 64>>>(x.data_ptr<float>(), out.data_ptr<float>());
  return out;
}
"""


@pytest.mark.nvcc
def test_a_races_offsets_become_the_candidates_lines(compiler):
    source = candidate(RACY)
    ((call,), _), (listing,) = discover(parse_source(source)), machine_code(compiler, source, "sm_90")
    write, read = (next(int(at, 16) for at, text in listing.instructions if op in text) for op in ("STS", "LDS"))
    kernel = "void swap_halves<(int)2>"
    report = f"Race reported between Write access at {kernel}+{write:#x}; and Read access at {kernel}+{read:#x}; x+0x10"
    places = source_places(compiler, call.spec, source, "sm_90", "shippable", report)
    assert [place.partition("\n")[0] for place in places] == [
        f"line {line_of(source, '// written')}: this is swap_halves+{write:#x}",
        f"line {line_of(source, '// read')}: this is swap_halves+{read:#x}",
        f"line {line_of(source, '// from here')}: called from here",
    ]


@pytest.mark.parametrize(
    ("is_right", "opening"),
    [
        (lambda free, shared, calls: free == 0xFF, "It reads memory from torch.empty before"),
        (lambda free, shared, calls: shared == 0, "A kernel reads shared memory"),
        (lambda free, shared, calls: calls < 3, "On call 3"),
    ],
)
def test_a_wrong_answer_is_put_down_to_unset_memory_only_if_it_follows_the_poison(is_right, opening):
    def call(trial, scrub, shared_fill, hold=False):
        exam.calls += 1
        if not is_right(scrub, shared_fill, exam.calls):
            raise Failed(Status.INCORRECT, f"On call {exam.calls}, with inputs from get_inputs()")

    problem = mock.Mock(device=torch.device("cuda"), trials=[mock.Mock(repeats=1)])
    exam = mock.Mock(problem=problem, trusted=False, calls=0, call=call)
    with pytest.raises(Failed) as raised:
        check(exam, 1)
    assert raised.value.message.startswith(opening)
    assert ("from call to call" in with_hint(raised.value.message, "")) is (opening == "On call 3")


@pytest.mark.parametrize(
    ("count", "source", "is_hinted"),
    [
        ("1 of 16,777,216 elements are wrong.", "__nv_bfloat16", True),
        ("10 of 4,194,304 elements are wrong, all within [0:2].", "tl.float16", True),
        ("1,010 of 4,194,304 elements are wrong.", "__nv_bfloat16", False),
        ("1 of 4,096 elements are wrong.", "__nv_bfloat16", False),
        ("1 of 16,777,216 elements are wrong (1 were never written).", "__nv_bfloat16", False),
        ("1 of 16,777,216 elements are wrong.", "float", False),
    ],
)
def test_rounding_is_suggested_for_a_few_elements_among_millions_in_half_precision(count, source, is_hinted):
    assert ("may be rounding" in with_hint(f"On call 9, with new inputs, output: {count}", source)) is is_hinted
