"""Where a candidate crashed, in the line numbers of its own file.

The candidate could forge all that is read here, so it only ever adds words to a failure.
"""

import re
from collections.abc import Iterable, Mapping

from warpsmith.compiler import diagnostics
from warpsmith.compiler.spec import Spec
from warpsmith.judge.bench import Machine
from warpsmith.text import shorten
from warpsmith.worker.commands import Subject

_MAX_PLACES = 3
_SYMBOLIZE_SECONDS = 20.0
_PYTHON_FRAME = re.compile(r'/candidate\.py", line (\d{1,9}) in (\S{1,80})')
# As worker/native/crash.cpp prints them: the offset in a library, and its path.
_NATIVE_FRAME = re.compile(r"^frame (0x[0-9a-f]{1,16}) (.*)$", re.MULTILINE)
_PLACE = re.compile(rf"\b({diagnostics.CPP}|{diagnostics.CUDA}|main\.cpp|cuda\.cu|candidate\.py):([1-9]\d{{0,8}})")
_REPORT_PREFIX = "========= "
_DETAIL = re.compile(r" +(by thread|Address|Access|and is) ")


def _python_line(source: str, number: int, words: str) -> str:
    text = "".join(source.split("\n")[number - 1 : number]).strip()
    return f"line {number}: {words}\n    {shorten(text, 200)}"


def _places(text: str, source: str, spec: Spec | None, words: str) -> list[str]:
    """Each place in the candidate that a stack names, the innermost first."""
    found: list[str] = []
    for file, number in list(dict.fromkeys(_PLACE.findall(text)))[:_MAX_PLACES]:
        said = "called from here" if found else words
        if file == "candidate.py":
            found.append(_python_line(source, int(number), said))
        elif spec:
            found.append(diagnostics.point_at(file, number, said, spec, source))
    return found


def _native_places(machine: Machine, subject: Subject, specs: Mapping[str, Spec], report: str) -> list[str]:
    setup = machine.setup
    entries = setup.cache.root / "entries"
    extensions = {key: extension for key in specs if (extension := subject.builds[key].extension)}
    keys = {str(entries / extension.library): key for key, extension in extensions.items()}
    frames = [(offset, path) for offset, path in _NATIVE_FRAME.findall(report) if path in keys][:16]
    if not frames:
        return []
    library = frames[0][1]
    command = ["addr2line", "--inlines", "--exe", library, *(offset for offset, path in frames if path == library)]
    with setup.cache.scratch() as folder:
        readable = [entries / name for name in extensions[keys[library]].entries]
        done = setup.jail.run(command, folder, timeout=_SYMBOLIZE_SECONDS, read=readable)
    return _places(done.output, subject.source, specs[keys[library]], "it crashed here")


def crash_places(machine: Machine, subject: Subject, specs: Mapping[str, Spec], report: str) -> list[str]:
    """From the stacks that a worker printed as it died: the lines of C++, then those of Python."""
    found = _native_places(machine, subject, specs, report)
    for number, function in _PYTHON_FRAME.findall(report)[:_MAX_PLACES]:
        words = "called from" if found else "it crashed in"
        found.append(_python_line(subject.source, int(number), f"{words} {function}"))
    return found


def kernel_place(output: str, source: str, specs: Iterable[Spec]) -> str:
    """From the first of compute-sanitizer's reports that names a line of the candidate's. Empty if none does."""
    lines = [line.removeprefix(_REPORT_PREFIX) for line in output.splitlines() if line.startswith("=====")]
    starts = [at for at, line in enumerate(lines) if not line.startswith(" ")]
    with_kernels = [spec for spec in specs if spec.cuda]
    for start, end in zip(starts, [*starts[1:], len(lines)], strict=False):
        stack = "\n".join(lines[start + 1 : end])
        kernel = "".join(re.findall(r"(\w{1,200})[(<]", stack[:2000])[:1])
        spec = max(with_kernels, key=lambda spec: kernel in spec.cuda, default=None)
        if places := _places(stack, source, spec, shorten(lines[start], 200)):
            details = [shorten(line.strip(), 200) for line in lines[start:end] if _DETAIL.match(line)]
            return "\n".join([*places, *details[:3]])
    return ""
