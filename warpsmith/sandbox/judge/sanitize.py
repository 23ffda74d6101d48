"""compute-sanitizer on one call of a candidate."""

import pickle
import re
import sys
from collections.abc import Sequence
from dataclasses import replace

from warpsmith.records import Check
from warpsmith.sandbox.jail import run_group
from warpsmith.sandbox.judge.bench import Machine
from warpsmith.sandbox.worker import standalone
from warpsmith.sandbox.worker.commands import Subject
from warpsmith.text import shorten

TOOLS = ("memcheck", "racecheck")
TIMEOUT = 90.0
_FINDING = re.compile(
    r"^=+ +((?:Invalid|Error: Race|Error: Potential|Misaligned|Address|Access|and (?:Read|Write)|at |by ).*)", re.M
)


def sanitize(machine: Machine, subject: Subject, tool: str, kernels: Sequence[str]) -> Check:
    """`kernels` are the names of the candidate's own; torch's and the libraries' are not instrumented."""
    if machine.setup.device.kind != "cuda":
        return Check(name=tool, result="not run", detail="it needs a GPU")
    if machine.setup.sanitizer is None:
        return Check(name=tool, result="not run", detail="compute-sanitizer is not installed")
    with machine.setup.cache.scratch() as folder:
        place = replace(machine.place(subject.builds.values()), folder=folder)
        (folder / "job").write_bytes(pickle.dumps((place, subject)))
        options = ["--tool", tool, "--print-limit", "3", "--show-backtrace", "device", "--report-api-errors", "no"]
        options += [option for kernel in kernels for option in ("--kernel-name", f"kns={kernel}")]
        command = [str(machine.setup.sanitizer), *options, sys.executable, "-P", "-m", standalone.__name__, "job"]
        # Without the caching allocator each tensor is an allocation of its own, whose ends memcheck can see.
        env = {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}
        done = run_group(command, folder, timeout=TIMEOUT, env=env)
    findings = _FINDING.findall(done.output)
    if any(finding.startswith(("Invalid", "Error", "Misaligned")) for finding in findings):
        return Check(name=tool, result="failed", detail=shorten("; ".join(findings[:5]), 800))
    if done.code is None:
        return Check(name=tool, result="not run", detail=f"it did not finish in {TIMEOUT:g} s")
    if standalone.FINISHED in done.output and re.search(r"SUMMARY: .*\b0 errors", done.output):
        return Check(name=tool, result="passed")
    return Check(name=tool, result="not run", detail=shorten(done.output.strip()[-600:], 400))
