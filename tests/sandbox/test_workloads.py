import math
import re
import threading
from unittest import mock

import pytest
from samples import ROWS, SCALED, SQUARE, candidate

from warpsmith import prompts
from warpsmith.compiler.spec import Built
from warpsmith.errors import InfraError
from warpsmith.judge.requests import PartCertificate
from warpsmith.records import Attempt, Baseline, Certificate, Check, Interval, Status, Task, Timing, VerdictRecord
from warpsmith.records.summary import advice, summarize
from warpsmith.sandbox import combine
from warpsmith.sandbox.pipeline import Pipeline
from warpsmith.tasks.resolve import defect
from warpsmith.tasks.workloads import split


def test_a_candidate_is_ranked_on_the_geometric_mean_and_shown_each(sandbox, rules):
    verdict = sandbox.evaluate(ROWS, SCALED, rules)
    assert (verdict.status, list(verdict.workloads)) == (Status.CORRECT, ["few", "many"])
    assert verdict.speedup() == pytest.approx(math.sqrt(math.prod(x.speedup() for x in verdict.workloads.values())))
    attempt = Attempt(id=1, task="", task_hash="", created=0, origin="", verdict=verdict)
    assert summarize(attempt)["workloads"]["many"]["latency_us"] > 0
    feedback = prompts.feedback_on(verdict)
    assert all(re.search(rf"Workload {name}\. .*ime: [\d.]+x of eager", feedback) for name in ("few", "many"))
    prompt = prompts.task(ROWS, sandbox.describe(ROWS, rules))
    assert "shape [3, 64]" in prompt and "shape [200, 64]" in prompt


def test_a_candidate_must_be_right_on_every_workload(sandbox, rules):
    verdict = sandbox.evaluate(ROWS, SCALED.replace("run(x.numel()", "run(3 * 64"), rules)
    assert (verdict.status, verdict.message[:14]) == (Status.INCORRECT, "workload many:")


def test_an_argument_that_nothing_takes_is_named(sandbox, rules):
    task = Task(name="", source=ROWS.source.replace('{"rows": 200}', '{"rows": 200, "colums": 5}'))
    verdict = sandbox.evaluate(task, SCALED, rules)
    assert verdict.status is Status.INVALID_TASK and "workload many" in verdict.message and "colums" in verdict.message


@pytest.mark.parametrize("listing", ["[1, 2]", "{}", "{n: {} for n in 'ab'}", "{'a': {}, 'a': {}}", "{'': {}}"])
def test_workloads_are_written_out(listing):
    assert "distinct names" in defect(f"{ROWS.source}\nWORKLOADS = {listing}")


def measured(own, **baselines):
    def timing(us):
        return Timing(latency=(interval := Interval(median=us, low=us, high=us)), device=interval)

    timed = [Baseline(name=name, timing=timing(us)) for name, us in baselines.items()]
    return VerdictRecord(status=Status.CORRECT, timing=timing(own), baselines=timed)


def test_each_workload_has_its_own_fastest_baseline():
    parts = {"a": measured(20, eager=10, compile=90), "b": measured(20, eager=90, compile=10)}
    checks = {"a": [Check(name="memcheck", result="not run")], "b": [Check(name="memcheck", result="passed")]}
    whole = combine.certificates({k: Certificate(source="", verdict=v, checks=checks[k]) for k, v in parts.items()}, 1)
    assert whole.verdict.speedups() == pytest.approx({"eager": 1.5, "compile": 1.5, "best-of-each": 0.5})
    assert "the module as it is for a, torch.compile(model) for b" in advice(whole.verdict)
    assert [check.result for check in whole.checks] == ["not run"]


LISTING = {name: {"rows": ord(name)} for name in "abcd"}
FOUR = Task(name="four", source=re.sub(r"WORKLOADS = .*", f"WORKLOADS = {LISTING}", ROWS.source))


def pipeline_with(answer):
    """`answer` is given the request and its workload's name."""
    names = {workload.hash: name for name, workload in split(FOUR).items()}
    return Pipeline(mock.Mock(width=4, ask=lambda request: answer(request, names[request.task.hash])))


@pytest.mark.parametrize(("wrong", "asked", "reported"), [("a", "a", "a"), ("cd", "abcd", "c")])
def test_workloads_after_the_first_are_judged_side_by_side_and_the_earliest_failure_is_reported(
    sandbox, rules, wrong, asked, reported
):
    together, seen, environment = threading.Barrier(3, timeout=60), [], sandbox.describe(ROWS, rules).environment

    def answer(request, name):
        seen.append(name)
        if name != "a":
            together.wait()
        failure = VerdictRecord(status=Status.INCORRECT, environment=environment)
        return failure if name in wrong else measured(20, eager=10)

    verdict = pipeline_with(answer).evaluate(FOUR, "class ModelNew: pass", rules)
    assert ("".join(sorted(seen)), verdict.message) == (asked, f"workload {reported}: ")


def test_the_last_workload_is_certified_after_the_others_and_sanitizes_them_all(rules):
    together, last = threading.Barrier(3, timeout=60), []

    def answer(request, name):
        if request.is_last:
            last.append((name, request.pending))
        else:
            together.wait()
        return PartCertificate(Certificate(source="", verdict=measured(20, eager=10)), pending=(name,))

    certificate = pipeline_with(answer).certify(FOUR, "class ModelNew: pass", rules)
    assert (list(certificate.verdict.workloads), last) == ([*"abcd"], [("d", ("a", "b", "c"))])


@pytest.mark.parametrize(
    ("found", "detail"), [([["line 3: here"]], "a race\nline 3: here"), (InfraError("lost the build"), "a race")]
)
def test_a_sanitizers_finding_gets_its_lines_and_stands_without_them(rules, found, detail):
    checks = [Check(name="racecheck", result="failed", detail="a race")]
    answer = PartCertificate(Certificate(source="", verdict=measured(20, eager=10), checks=checks))
    backend = mock.Mock(kind="cuda", width=1, ask=lambda request: answer, build=lambda *args: Built("stock"))
    backend.source_places.side_effect = found
    assert Pipeline(backend).certify(SQUARE, candidate("// kernels"), rules).failure == f"racecheck: {detail}"
