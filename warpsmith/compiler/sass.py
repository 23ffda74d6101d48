"""The machine code of built kernels."""

import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from warpsmith.compiler.process import Compiler
from warpsmith.compiler.spec import CompileError, Extension
from warpsmith.errors import SetupError

_INSTRUCTION = re.compile(r"^[ \t]*/\*([0-9a-f]{4,})\*/[ \t]++([^\s;][^\n;]*+);", re.MULTILINE)


@dataclass(frozen=True)
class Listing:
    """`instructions` are (address, text) pairs, without padding."""

    kernel: str
    instructions: list[tuple[str, str]]

    @property
    def mix(self) -> list[tuple[str, int]]:
        """Opcodes by count. Loads and stores keep their suffixes, which give their width."""
        opcodes = (re.sub(r"^@\S+\s+", "", text).split()[0] for _, text in self.instructions)
        return Counter(op if op.startswith(("LD", "ST")) else op.partition(".")[0] for op in opcodes).most_common()


def listings(output: str) -> list[Listing]:
    """From what `cuobjdump -sass` printed."""
    found = []
    for part in output.split("Function :")[1:]:
        instructions = [(address, text.rstrip()) for address, text in _INSTRUCTION.findall(part)]
        found.append(Listing(part.partition("\n")[0].strip(), [pair for pair in instructions if pair[1] != "NOP"]))
    return found


def _tools(compiler: Compiler) -> tuple[Path, Path]:
    cuobjdump, nvdisasm = map(compiler.toolchain.cuda_tool, ("cuobjdump", "nvdisasm"))
    if not cuobjdump or not nvdisasm:
        raise SetupError("cuobjdump and nvdisasm were not found; they come with the CUDA toolkit and with Triton")
    return cuobjdump, nvdisasm


def _dump(compiler: Compiler, extension: Extension, folder: Path, *options: str) -> str:
    cuobjdump, nvdisasm = _tools(compiler)
    binary = compiler.cache.root / "entries" / (extension.fatbin or extension.library)
    try:
        return compiler.run(
            [cuobjdump, *options, binary],
            folder,
            read=[binary, cuobjdump.parent, nvdisasm.parent],
            env={"NVDISASM_PATH": str(nvdisasm.parent)},
        )
    except CompileError:  # it holds no device code
        return ""


def disassemble(compiler: Compiler, extension: Extension) -> list[Listing]:
    with compiler.cache.scratch() as folder:
        return listings(_dump(compiler, extension, folder, "-sass"))


def with_source_lines(compiler: Compiler, extension: Extension) -> str:
    """What nvdisasm prints, for an extension that was built with line numbers."""
    _, nvdisasm = _tools(compiler)
    with compiler.cache.scratch() as folder:
        _dump(compiler, extension, folder, "--extract-elf", "all")
        return "".join(
            compiler.run([nvdisasm, "--print-code", "--print-line-info-inline", cubin], folder, read=[nvdisasm.parent])
            for cubin in folder.glob("*.cubin")
        )
