"""The process that loads a user's model for the server: it reads a ModelRequest, and writes its answer as JSON."""

import contextlib
import json
import os
import pickle
import signal
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

from warpsmith.db.store import Store
from warpsmith.errors import Error, SetupError
from warpsmith.export.folder import write_files
from warpsmith.host.confine import die_with_parent
from warpsmith.llm.batch import what_next
from warpsmith.report.accelerations import as_json
from warpsmith.workflows.run import open_model
from warpsmith.workflows.serving.models import TASKS_FOLDER, ModelRequest, reopen_improved
from warpsmith.workflows.settings import Asking


def _answer(request: ModelRequest) -> dict[str, Any]:
    from warpsmith.capturing.regions.program import Program  # torch comes only after die_with_parent
    from warpsmith.workflows.accelerate import accelerate
    from warpsmith.workflows.accelerate.order import Order

    source, tasks, asking = request.source, request.output / TASKS_FOLDER, request.asking
    order = Order(
        lambda: Program.load(source, train=request.train), source, request.output, request.train, request.regions
    )
    with contextlib.closing(Store(request.settings.db)) as store:
        stored = next((record for record in store.accelerations() if record.key == order.key), None)
        if stored and not request.tasks_only:
            reopen_improved(store, stored, request)
    if not stored and tasks.is_dir() and not request.force:
        raise SetupError(f"{tasks} was not made for this `model` and `train`; give those again, or another `output`")
    force = request.force or stored is not None
    order = replace(order, resume=not request.tasks_only, force=force, tasks_only=request.tasks_only)
    record, awaited = accelerate(order, request.settings, open_model(asking) if asking else None, asking or Asking())

    files = {f"{region.name}.py": region.task.encode() for region in record.regions if region.task}
    write_files(tasks, files)
    answer: dict[str, Any] = as_json(record) | {
        "time_us": record.before_us,
        "inductor_failure": record.inductor_failure,
    }
    for region in answer["regions"]:
        region["task"] = str(tasks / name) if (name := f"{region['name']}.py") in files else None
    return answer | {"advice": what_next(awaited)} if awaited else answer


def main() -> None:
    die_with_parent(int(sys.argv[1]))
    signal.signal(signal.SIGINT, signal.default_int_handler)  # the server may have been started with it ignored
    asked, answered = map(Path, sys.argv[2:])
    del sys.argv[1:]  # a model's file may parse its arguments
    try:
        answer = _answer(pickle.loads(asked.read_bytes()))
    except Error as error:
        answer = {"failure": str(error)}
    except KeyboardInterrupt:
        os._exit(130)
    answered.write_text(json.dumps(answer))
    os._exit(0)  # without waiting for threads that the model has left


if __name__ == "__main__":
    main()
