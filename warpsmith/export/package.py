"""Writing the package."""

import json
import keyword
import re
from pathlib import Path

from warpsmith.errors import SetupError
from warpsmith.records import Attempt, Task
from warpsmith.sandbox.build import cuda_paths
from warpsmith.summary import summarize
from warpsmith.tasks import kernelbench_shim
from warpsmith.tasks.names import leans_on_task

_TEMPLATES = Path(__file__).with_name("templates")


def check_destination(folder: Path, *, force: bool) -> None:
    if folder.exists() and not folder.is_dir():
        raise SetupError(f"{folder} is a file, and -o takes a folder")
    if folder.exists() and any(folder.iterdir()) and not force:
        raise SetupError(f"{folder} is not empty; choose another folder, or add --force to write into it")


def module_name(task: Task) -> str:
    name = re.sub(r"[^a-z0-9]+", "_", task.name.lower()).strip("_")
    return f"{name}_kernel" if name[:1].isalpha() and not keyword.iskeyword(name) else f"kernel_{name}".rstrip("_")


def write_package(task: Task, attempt: Attempt, folder: Path) -> str:
    """Returns the name of the module."""
    assert attempt.certificate
    source, module = attempt.certificate.source, module_name(task)
    record = {
        **summarize(attempt, as_certified=True),
        **attempt.certificate.model_dump(mode="json", exclude={"source"}),
    }
    files = {
        "__init__.py": (_TEMPLATES / "__init__.py.txt").read_text(),
        "kernel.py": f"{task.source}\n\n{source}" if leans_on_task(source, task.source) else source,
        "_cuda_paths.py": Path(cuda_paths.__file__).read_text(),
        "_kernelbench_shim.py": Path(kernelbench_shim.__file__).read_text(),
        "verdict.json": json.dumps(record, indent=2) + "\n",
    }
    try:
        (folder / module).mkdir(parents=True, exist_ok=True)
        for name, text in files.items():
            (folder / module / name).write_text(text, encoding="utf-8")
    except OSError as error:
        raise SetupError(f"cannot write to {folder}: {error.strerror}") from None
    return module
