"""Writing an export, over nothing that the user did not give up."""

import shutil
from collections.abc import Mapping
from pathlib import Path

from warpsmith.errors import SetupError


def check_destination(folder: Path, *, force: bool) -> None:
    if blocker := next((path for path in (folder, *folder.parents) if path.exists() and not path.is_dir()), None):
        raise SetupError(f"{blocker} is a file, and -o takes a folder")
    if folder.exists() and any(folder.iterdir()) and not force:
        raise SetupError(f"{folder} is not empty; choose another folder, or add --force to write into it")


def write_files(folder: Path, files: Mapping[str, bytes]) -> None:
    """An earlier export's sources and binaries go. Whatever else is in the folder stays."""
    try:
        for card in [folder / name for name in files if name.endswith("/card.json")]:
            for generated in ("csrc", "prebuilt") if card.exists() else ():
                shutil.rmtree(card.with_name(generated), ignore_errors=True)
        for name, data in files.items():
            (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
            path.unlink(missing_ok=True)  # a process may have the old binary mapped
            path.write_bytes(data)
    except OSError as error:
        raise SetupError(f"cannot write to {folder}: {error.strerror}") from None
