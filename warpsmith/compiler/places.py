"""The candidate's lines behind the offsets in a sanitizer's report, such as `softmax+0x1a0`."""

import re

from warpsmith.compiler import diagnostics
from warpsmith.compiler.builder import build
from warpsmith.compiler.process import Compiler
from warpsmith.compiler.sass import memory_accesses
from warpsmith.compiler.spec import Spec, Way

_MOST_OFFSETS, _MOST_FRAMES = 3, 3
_OFFSET = re.compile(r"(\w{1,200})(?:<[^;+]{0,2000}>)?\+0x([0-9a-f]{1,8})")


def source_places(compiler: Compiler, spec: Spec, source: str, arch: str, way: Way, report: str) -> list[str]:
    """Build the kernels again with line numbers, which do not change the machine code, and look the offsets up there.

    An offset is left out if several instances of a template have different lines at it.
    """
    offsets = list(dict.fromkeys(_OFFSET.findall(report)))[:_MOST_OFFSETS]
    # A shippable build embeds the fast build's machine code as data, where cuobjdump does not find it.
    way = "fast" if way == "shippable" else way
    extension = build(compiler, spec.with_line_numbers(), source, arch, way).extension if offsets else None
    if not extension:
        return []
    accesses, places = memory_accesses(compiler, extension), []
    for name, offset in offsets:
        matches = {frames for kernel, frames in accesses[int(offset, 16)].items() if name in kernel}
        if len(matches) != 1:
            continue
        own = [(file, line) for file, line in matches.pop() if diagnostics.is_ours(file)][-_MOST_FRAMES:]
        for at, (file, line) in enumerate(own):
            words = "called from here" if at else f"this is {name}+0x{offset}"
            places.append(diagnostics.point_at(file, line, words, spec, source))
    return places
