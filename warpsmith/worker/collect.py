"""Imports a candidate only to see what it asks to build, where reading its source cannot tell."""

import contextlib
import json
import sys
from dataclasses import asdict
from pathlib import Path
from unittest.mock import MagicMock

import torch

from warpsmith.compiler.spec import Spec
from warpsmith.host.confine import confine, die_with_parent
from warpsmith.host.jail import DEVICES
from warpsmith.tasks import loading
from warpsmith.worker.extensions import intercept


def main(parent: str, memory: str, *readable: str) -> None:
    die_with_parent(int(parent))
    confine(list(readable), [str(Path.cwd()), *DEVICES], int(memory))
    path, specs, failure = Path("candidate.py").resolve(), [], ""

    def record(spec: Spec) -> MagicMock:
        specs.append(asdict(spec))
        return MagicMock()

    intercept(record)
    try:
        module = loading.execute(path.read_text(), path, torch.device("cpu"))
        with contextlib.suppress(Exception):  # without a task we do not know the constructor's arguments
            module.ModelNew()
    except BaseException as error:
        failure = loading.explain(error, path)
    print("\n" + json.dumps({"specs": specs, "failure": failure}))


if __name__ == "__main__":
    main(*sys.argv[1:])
