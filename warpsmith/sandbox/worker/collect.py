"""Imports a candidate only to see what it asks to build, where reading its source cannot tell. It runs confined."""

import contextlib
import json
from dataclasses import asdict
from pathlib import Path
from unittest.mock import MagicMock

import torch

from warpsmith.sandbox.build.spec import Spec
from warpsmith.sandbox.worker.extensions import intercept
from warpsmith.tasks import loading


def main() -> None:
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
    main()
