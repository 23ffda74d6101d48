"""Work on a user's whole model. Its code runs in a process of its own, which is this package's `__main__`."""

import json
import os
import pickle
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from warpsmith.db.store import Store
from warpsmith.errors import InfraError, SetupError
from warpsmith.host.cancellation import Cancelled
from warpsmith.records import Rules, Task
from warpsmith.records.accelerations import Acceleration
from warpsmith.workflows.serving.processes import run_apart
from warpsmith.workflows.settings import Asking, Judging

TASKS_FOLDER = "tasks"


@dataclass(frozen=True)
class ModelRequest:
    """`rules` and `device` are what regions are judged by. Without `asking`, no language model is asked."""

    source: str
    output: Path
    train: bool
    regions: int
    force: bool
    tasks_only: bool
    settings: Judging
    rules: Rules
    device: str
    asking: Asking | None = None


def absolute_source(source: str) -> str:
    """Of FILE.py:FUNCTION, or of a task's file."""
    file, colon, function = source.rpartition(":") if ":" in source and not os.path.exists(source) else (source, "", "")
    if not (path := Path(file).expanduser().resolve()).is_file():
        raise SetupError(f"there is no file {path}; name the model as FILE.py:FUNCTION")
    return f"{path}{colon}{function}"


def reopen_improved(store: Store, record: Acceleration, request: ModelRequest) -> None:
    """A region that was settled, or whose kernel ended the process, is tried again once it has another winner."""
    for region in [region for region in record.regions if region.task]:
        task = Task(name=region.name, source=region.task or "")
        winner = store.winner(task, request.rules, request.device, language=request.settings.language)
        if winner and winner.id != region.attempt_id:
            record = record.with_region(region, kept=False, reason=None, speedup=None, after_us=None)
    store.save_acceleration(record)


def _forget_trials(store: Store, request: ModelRequest) -> None:
    """A process that was killed for a cancellation may look as if its kernel had crashed it."""
    for record in store.accelerations():
        if record.source == request.source and not record.times:
            regions = tuple(x if x.kept else x.model_copy(update={"attempt_id": None}) for x in record.regions)
            store.save_acceleration(record.model_copy(update={"regions": regions}))


def work_on_model(store: Store, request: ModelRequest, on_line: Callable[[str], None]) -> dict[str, Any]:
    """The fields of `accelerate --json`, and for each region the path of its `task`."""
    from warpsmith.llm.endpoint import KEY_VARIABLES  # slow to import

    environment = {name: value for name, value in os.environ.items() if request.asking or name not in KEY_VARIABLES}
    with tempfile.TemporaryDirectory(prefix="warpsmith-") as folder:
        asked, answered = Path(folder, "request"), Path(folder, "answer")
        asked.write_bytes(pickle.dumps(request))
        command = [sys.executable, "-P", "-m", "warpsmith.workflows.serving", *map(str, (os.getpid(), asked, answered))]
        try:
            ending = run_apart(command, on_line, environment)
        except Cancelled:
            _forget_trials(store, request)
            raise
        if not answered.exists():
            raise InfraError(f"the process that ran {request.source} ended early: {ending}")
        answer: dict[str, Any] = json.loads(answered.read_text())
    if "failure" in answer:
        raise SetupError(answer["failure"])
    return answer
