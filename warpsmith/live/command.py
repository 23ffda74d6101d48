"""The command line, called from Python. The controller needs a process of its own, free of torch and of CUDA."""

import json
import signal
import subprocess
import sys
import tempfile
from collections import deque
from collections.abc import Mapping
from typing import Any

from warpsmith.errors import Error


def command(name: str, *arguments: object, options: Mapping[str, object]) -> dict[str, Any]:
    """Its one JSON object. Progress goes to `sys.stderr`, where a notebook shows it."""
    flags = [f"--{key.replace('_', '-')}={value}" for key, value in options.items() if value is not None]
    line = [sys.executable, "-P", "-m", "warpsmith", name, "--json", *flags, "--", *map(str, arguments)]
    said: deque[str] = deque(maxlen=20)
    with tempfile.TemporaryFile("w+") as output:
        with subprocess.Popen(line, stdout=output, stderr=subprocess.PIPE, text=True, errors="replace") as process:
            try:
                for text in process.stderr or ():
                    said.append(text)
                    sys.stderr.write(text)
            except BaseException:
                process.send_signal(signal.SIGINT)
                raise
        output.seek(0)
        rows = output.read().splitlines()
    if not rows:
        text = "".join(said)
        raise Error(
            text[max(0, text.lower().rfind("error: ")) :].strip().removeprefix("error: ").removeprefix("Error: ")
        )
    row: dict[str, Any] = json.loads(rows[0])
    return row
