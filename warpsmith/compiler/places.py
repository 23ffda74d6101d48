"""The candidate's lines behind the offsets in a sanitizer's report, such as `softmax+0x1a0`."""

import re
from collections import defaultdict
from pathlib import PurePath

from warpsmith.compiler import diagnostics
from warpsmith.compiler.builder import build
from warpsmith.compiler.process import Compiler
from warpsmith.compiler.sass import with_source_lines
from warpsmith.compiler.spec import Spec, Way

_MOST_OFFSETS, _MOST_FRAMES = 3, 3
_OFFSET = re.compile(r"(\w{1,200})(?:<[^;+]{0,2000}>)?\+0x([0-9a-f]{1,8})")
_FRAME = re.compile(r'//## File "([^"]+)", line (\d+)')
_INSTRUCTION = re.compile(r"\s*/\*([0-9a-f]{4,})\*/\s+(?:@\S+ )?(\w+)")
_ON_MEMORY = re.compile(r"LD(?!C)|ST|ATOM|RED|UBLK|UTMA|\wGMMA")

Frames = tuple[tuple[str, str], ...]


def _accesses(listing: str) -> dict[int, dict[str, Frames]]:
    """By offset and by mangled kernel: the file and line of each access to memory, the innermost first."""
    found: dict[int, dict[str, Frames]] = defaultdict(dict)
    kernel, frames, are_used = "", Frames(), True
    for line in listing.splitlines():
        if line.startswith(".text."):
            kernel = line
        elif frame := _FRAME.search(line):
            frames, are_used = (*(() if are_used else frames), (frame[1], frame[2])), False
        elif instruction := _INSTRUCTION.match(line):
            are_used = True
            if _ON_MEMORY.match(instruction[2]):
                found[int(instruction[1], 16)][kernel] = frames
    return found


def source_places(compiler: Compiler, spec: Spec, source: str, arch: str, way: Way, report: str) -> list[str]:
    """Line numbers do not change the machine code, so it is built again with them. An ambiguous offset is left out."""
    offsets = list(dict.fromkeys(_OFFSET.findall(report)))[:_MOST_OFFSETS]
    way = "fast" if way == "shippable" else way  # which embeds the same machine code, where no tool finds it
    extension = build(compiler, spec.with_line_numbers(), source, arch, way).extension if offsets else None
    if not extension:
        return []
    accesses, places = _accesses(with_source_lines(compiler, extension)), []
    for name, offset in offsets:
        matches = {frames for kernel, frames in accesses[int(offset, 16)].items() if name in kernel}
        if len(matches) == 1:
            own = [(file, line) for file, line in matches.pop() if diagnostics.is_ours(file)][-_MOST_FRAMES:]
            for at, (file, line) in enumerate(own):
                words = "called from here" if at else f"this is {name}+0x{offset}"
                places.append(diagnostics.render(f"{PurePath(file).name}:{line}: error: {words}", spec, source))
    return places
