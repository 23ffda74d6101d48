"""The slow checks, which need a stock build each."""

import pytest
from samples import PLAIN, ROWS, SCALED, SQUARE, candidate, on_any_device

from warpsmith.records import Status, Task

RACE = PLAIN.replace(
    "if (i < n) out[i] = x[i] * x[i] + 1;",
    """__shared__ volatile float one;
  if (threadIdx.x == 0) one = 1;
  __nanosleep(20000);
  out[i] = x[i] * x[i] + one;""",
)
PAST_THE_END = PLAIN.replace("  if (i < n)", "  if (((volatile float*)out)[i + 64] == 12345.f) return;\n  if (i < n)")
OWN_STREAM = PLAIN.replace("256>>>", "256, 0, cudaStreamLegacy>>>")


@pytest.mark.gpu
def test_a_kernel_on_the_default_stream_is_mended_and_certified(sandbox, rules):
    certificate = sandbox.certify(SQUARE, candidate(PLAIN), rules)
    assert certificate.failure is None
    assert "getCurrentCUDAStream" in certificate.source
    assert certificate.verdict.build.path in ("stock", "cached")
    assert [(check.name, check.result, check.detail) for check in certificate.checks[1:]] == [
        ("non-default stream", "passed", ""),
        ("memcheck", "passed", ""),
        ("racecheck", "passed", ""),
    ]


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("cuda", "says"),
    [(RACE, "racecheck: "), (PAST_THE_END, "memcheck: Invalid"), (OWN_STREAM, "current stream")],
    ids=["race", "past_the_end", "wrong_stream"],
)
def test_certification_finds_what_a_verdict_cannot(sandbox, rules, cuda, says):
    verdict = sandbox.evaluate(SQUARE, candidate(cuda), rules)
    assert verdict.status is Status.CORRECT, verdict.message
    certificate = sandbox.certify(SQUARE, candidate(cuda), rules)
    assert says in (certificate.failure or ""), certificate.checks


# A process of the candidate's, which could as well keep the processor or the GPU busy.
WATCHER = """
import mmap, os, time
was_stopped = mmap.mmap(-1, 1)
if not os.fork():
    while True:
        began = time.monotonic()
        time.sleep(0.01)
        was_stopped[0] |= time.monotonic() - began > 0.5

class ModelNew(ModelNew):
    def forward(self, x):
        assert not was_stopped[0], "the watcher was stopped"
        return super().forward(x)
"""


def test_without_retiming_a_certificate_has_the_baselines_of_a_verdict(sandbox, rules):
    rules = rules.model_copy(update={"baselines": ("eager", "compile")})
    verdict = sandbox.evaluate(SQUARE, on_any_device(), rules)
    certificate = sandbox.certify(SQUARE, on_any_device(), rules, retime=False)
    assert certificate.failure is None
    assert certificate.verdict.baselines == verdict.baselines
    assert certificate.verdict.evidence.calls > verdict.evidence.calls


def test_all_of_a_candidate_is_stopped_while_a_baseline_is_timed(sandbox, rules):
    slow = "__import__('time').sleep(0.2 * __file__.endswith('task.py'))\n        return self.dropout"
    source = ROWS.source.replace("return self.dropout", slow).replace(', "many": {"rows": 200}', "")
    certificate = sandbox.certify(Task(name="slow", source=source), SCALED + WATCHER, rules)
    assert "the watcher was stopped" in certificate.verdict.message
