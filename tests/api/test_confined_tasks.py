"""A task that is not trusted, against files, a server and a process that the test sets up itself."""

import pickle
import socket
import subprocess
import sys
import uuid
from dataclasses import replace

import pytest
from lingering import fork_servers
from samples import ROWS, SCALED, SQUARE, on_cpu

import warpsmith
from warpsmith.host.confine import guards
from warpsmith.host.devices import choose_devices
from warpsmith.host.options import default_root
from warpsmith.judge.requests import Describe, Evaluate, as_json, from_json

pytestmark = pytest.mark.skipif(not all(guards().values()), reason="this kernel lacks a guard")

# The task is invalid unless each statement is refused.
REFUSED = """
import os, socket
for statement in {statements!r}:
    try:
        exec(statement)
    except PermissionError:
        continue
    raise AssertionError(statement)
"""


@pytest.fixture(scope="module")
def judge():
    with warpsmith.Judge(device="cpu", baselines=["eager"], confine_tasks=True, timeout=20) as judge:
        yield judge


def test_it_is_judged_as_usual_and_reaches_nothing_outside(judge, tmp_path):
    (kept := tmp_path / "kept").write_text("kept")
    entries, others = default_root() / "entries", fork_servers()
    with socket.create_server(("127.0.0.1", 0)) as server, subprocess.Popen(["cat"], stdin=subprocess.PIPE) as other:
        statements = [
            f"open({str(kept)!r})",
            f"open({str(kept)!r}, 'w')",
            f"os.listdir({str(entries)!r})",
            f"os.mkdir({str(entries / 'planted')!r})",
            f"socket.create_connection({server.getsockname()})",
            f"os.kill({other.pid}, 0)",
            f"open('/proc/{other.pid}/environ')",
        ]
        task = REFUSED.format(statements=statements) + SQUARE.source
        sources = {on_cpu(): "correct", on_cpu("x[i]"): "incorrect", on_cpu("x[i + (1L << 40)]"): "runtime_error"}
        assert [judge.submit(task, source).result().status for source in sources] == [*sources.values()]
    (first,) = fork_servers() - others

    # This one sends a pickle, which would make a folder if the controller loaded it.
    planted = tmp_path / uuid.uuid4().hex
    payload = b"cos\nmkdir\n(V%b\ntR." % bytes(planted)
    writes = f"import os, sys\nos.write(int(sys.argv[1]), {len(payload).to_bytes(4) + payload!r})\n"
    error = judge.submit(writes + SQUARE.source, on_cpu()).exception()
    assert (str(error), planted.exists()) == ("invalid_task: the task wrote to its judge's channel", False)
    assert not first.is_running()  # the second task did not run where the first had
    pickle.loads(payload)
    assert planted.exists()


# The GPU's files are ordinary ones here.
CONFINED_TWICE = """
import pickle, sys
from warpsmith.host import jail
from warpsmith.judge.confinement import Cell
setup, cell, jail._GPU_FILES, path, mode = pickle.load(sys.stdin.buffer)
inside = Cell(setup, cell).enter_as_judge()
jail.confine_to(cell, "cuda", inside.jail.read_paths(), 0)
open(path, mode)
"""


@pytest.mark.parametrize(
    ("path", "mode", "is_allowed"),
    [
        ("dev/nvidia0", "w", True),
        ("dev/other", "r", False),
        ("project/data", "r", True),
        ("project/data", "w", False),
        ("project/cache/entry", "r", False),
    ],
)
def test_a_worker_confined_within_its_judges_cell_keeps_the_gpu_and_its_files(
    sandbox, tmp_path, path, mode, is_allowed
):
    (cell := tmp_path / "project/cache/cell").mkdir(parents=True)
    (tmp_path / "dev").mkdir()
    (tmp_path / path).touch()
    setup = sandbox.backend._setup(choose_devices(None)[0])
    jail = replace(setup.jail, readable=(tmp_path / "project",), hidden=(cell.parent,))
    setup = replace(setup, jail=jail, device=replace(setup.device, kind="cuda"))
    job = pickle.dumps((setup, cell, str(tmp_path / "dev/nvidia*"), tmp_path / path, mode))
    done = subprocess.run([sys.executable, "-c", CONFINED_TWICE], input=job, capture_output=True)
    refusal = f"PermissionError: [Errno 13] Permission denied: '{tmp_path / path}'"
    assert done.stderr.decode().splitlines()[-1:] == ([] if is_allowed else [refusal])


def test_its_text_is_never_taken_for_a_path(judge, tmp_path):
    (file := tmp_path / "square.py").write_text(SQUARE.source)
    assert judge.submit(str(file), "").exception().status == "invalid_task"
    assert [judge.submit(task, "").result().status for task in (file, "swiglu")] == ["no_code"] * 2


def test_a_kernel_without_the_guards_is_refused(monkeypatch):
    monkeypatch.setattr("warpsmith.host.confine.landlock_abi", lambda: 0)
    with pytest.raises(warpsmith.Error, match="cannot confine a task's files"):
        warpsmith.Judge(device="cpu", confine_tasks=True)


def test_json_carries_a_report_and_a_verdict_unchanged(sandbox, rules):
    describe = Describe(ROWS, rules, family="", with_baselines=True)
    evaluate = Evaluate(ROWS, rules, family="", source="", builds={})
    for request, answer in [
        (describe, sandbox.describe(ROWS, rules)),
        (evaluate, sandbox.evaluate(ROWS, SCALED, rules)),
    ]:
        assert answer.workloads and from_json(as_json(answer), request) == answer
