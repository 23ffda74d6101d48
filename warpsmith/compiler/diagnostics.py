"""Boil a compiler's output down to its errors, at the line numbers of the candidate's own file."""

import difflib
import re
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import PurePath

from warpsmith.compiler.spec import Spec
from warpsmith.text import shorten

MAX_ERRORS = 5
_MAX_LINE_CHARS = 4000
# Aligning two texts takes time for each pair of equal lines. Past this many, only the lines near the error are aligned.
_MAX_PAIRS, _NEAR_LINES = 50_000, 20
# What the fast path calls a spec's parts in `#line` directives.
CPP, CUDA, FUNCTIONS = "cpp_sources", "cuda_sources", "functions"

_PLACE = re.compile(r"(?P<file>[^\s:()]+)(?::(?P<gcc>\d+)(?::\d+)?|\((?P<edg>\d+)\)):\s+(?P<rest>.*)")
_ERROR = re.compile(r"(?:fatal |catastrophic )?error(?: #[\w-]+)?: (.*)")
_TOOL_ERROR = re.compile(
    r"(?:ptxas|nvcc|nvlink)\b.*\b(?:error|fatal)\s*: .*|\S*(?:\+\+|cc|cc1plus): (?:fatal )?error: .*|error: .*"
    r"|.*(?:cannot find -l|multiple definition of|out of memory|memory exhausted).*|(?:Import|OS)Error: .*"
)
_INSTANTIATED = re.compile(r"at line (\d+) of (\S+)")
_NOISE = re.compile(r" \[with .*\]| \{aka [^}]*\}| \[-[fW][\w=-]+\]|__cxx11::|/\S*/include/")


@dataclass(frozen=True)
class Diagnostic:
    message: str
    file: str = ""
    line: int = 0


def is_ours(file: str) -> bool:
    return "/include/" not in file and not file.endswith((".h", ".hpp", ".inl"))


def parse(output: str) -> list[Diagnostic]:
    """An error inside a header is put at the line that led there: gcc names it before or after, nvcc after."""
    found: list[Diagnostic] = []
    last: tuple[str, int] | None = None
    for text in output.splitlines()[:20_000]:
        text = text[:_MAX_LINE_CHARS]
        place = _PLACE.match(text)
        if place:
            here = place["file"], int(place["gcc"] or place["edg"])
            if error := _ERROR.match(place["rest"]):
                found.append(Diagnostic(error[1], *(here if is_ours(here[0]) or not last else last)))
                last = None
            elif is_ours(here[0]) and "required from" in place["rest"]:
                last = here
            elif is_ours(here[0]) and found and not is_ours(found[-1].file):
                found[-1] = replace(found[-1], file=here[0], line=here[1])
        elif _TOOL_ERROR.fullmatch(text) and "ld returned" not in text:
            found.append(Diagnostic(text.removeprefix("error: ")))
        elif found and text.lstrip().startswith("argument types are"):
            found[-1] = replace(found[-1], message=f"{found[-1].message}; {text.strip()}"[:_MAX_LINE_CHARS])
        elif found and not is_ours(found[-1].file) and (led := _INSTANTIATED.search(text)) and is_ours(led[2]):
            found[-1] = replace(found[-1], file=led[2], line=int(led[1]))
    # A second error on one line nearly always follows from the first.
    first: dict[object, Diagnostic] = {}
    for diagnostic in found:
        first.setdefault((diagnostic.file, diagnostic.line) if diagnostic.line else diagnostic, diagnostic)
    return list(first.values())


def _candidate_line(part: list[str], index: int, candidate: list[str]) -> int | None:
    """Where a line of a source string stands in the file, by aligning the two: f-strings and `+` need no care."""
    wanted, lines = ([line.strip()[:200] for line in text] for text in (part, candidate))
    copies = Counter(lines)
    if sum(copies[line] for line in wanted) > _MAX_PAIRS:
        skipped = max(0, index - _NEAR_LINES)
        wanted, index = wanted[skipped : index + _NEAR_LINES], index - skipped
    if sum(copies[line] for line in wanted) <= 4 * _MAX_PAIRS:
        for tag, first, end, start, stop in difflib.SequenceMatcher(None, wanted, lines, False).get_opcodes():
            if first <= index < end:
                if tag == "equal" or end - first == stop - start:
                    return start + index - first + 1
                if near := difflib.get_close_matches(wanted[index], lines[start:stop], 1, 0.7):
                    return lines.index(near[0], start) + 1
    return next((number for number, line in enumerate(lines, 1) if wanted[index] and wanted[index] in line), None)


def _source_of(diagnostic: Diagnostic, spec: Spec) -> tuple[list[str], int]:
    """The lines of the part that holds the error, and its index there. torch puts its own includes ahead."""
    added = int(spec.implicit_headers)
    parts = {CPP: (spec.cpp, 0), CUDA: (spec.cuda, 0), "main.cpp": (spec.cpp, added), "cuda.cu": (spec.cuda, 3 * added)}
    parts |= {name: (text, 0) for name, text in spec.files}
    text, offset = parts.get(PurePath(diagnostic.file).name, ("", 0))
    return text.split("\n") if text else [], diagnostic.line - offset - 1


def render(output: str, spec: Spec, candidate: str) -> str:
    errors = parse(output)
    if not errors:
        return shorten(output.strip(), 1500) or "the compiler failed and said nothing"
    shown = []
    for error in errors[:MAX_ERRORS]:
        message = shorten(_NOISE.sub("", error.message), 400)
        part, index = _source_of(error, spec)
        if 0 <= index < len(part):
            number = _candidate_line(part, index, candidate.split("\n"))
            where = f"line {number}" if number else f"line {index + 1} of {PurePath(error.file).name}"
            shown.append(f"{where}: {message}\n    {shorten(part[index].strip(), 200)}")
        elif PurePath(error.file).name in (FUNCTIONS, "main.cpp"):
            shown.append(f"in the binding: {message}; cpp_sources must declare each name in `functions` once")
        else:
            shown.append(message)
    if len(errors) > MAX_ERRORS:
        shown.append(f"and {len(errors) - MAX_ERRORS} more errors")
    return "\n".join(dict.fromkeys(shown))


def point_at(file: str, line: str, words: str, spec: Spec, candidate: str) -> str:
    """A line of a compiled file, shown as an error there would be: at its number in the candidate, with its text."""
    return render(f"{PurePath(file).name}:{line}: error: {words}", spec, candidate)
