"""The machine code of built kernels."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass
from pathlib import Path

from warpsmith.compiler.process import Compiler
from warpsmith.compiler.spec import CompileError, Extension
from warpsmith.errors import SetupError

_INSTRUCTION = re.compile(r"^[ \t]*/\*([0-9a-f]{4,})\*/[ \t]++([^\s;][^\n;]*+);", re.MULTILINE)
_FRAME = re.compile(r'//## File "([^"]+)", line (\d+)')
_ON_MEMORY = re.compile(r"LD(?!C)|ST|ATOM|RED|UBLK|UTMA|\wGMMA")

# Files and lines, from an inlined function out to the kernel.
Frames = tuple[tuple[str, str], ...]


def _opcode(instruction: str) -> str:
    return re.sub(r"^@\S+\s+", "", instruction).split()[0]


@dataclass(frozen=True)
class Listing:
    """`instructions` are (address, text) pairs, without padding."""

    kernel: str
    instructions: list[tuple[str, str]]

    @property
    def mix(self) -> list[tuple[str, int]]:
        """Opcodes by count. Loads and stores keep their suffixes, which give their width."""
        opcodes = (_opcode(text) for _, text in self.instructions)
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


def _with_source_lines(compiler: Compiler, extension: Extension) -> str:
    """What nvdisasm prints, for an extension that was built with line numbers."""
    _, nvdisasm = _tools(compiler)
    with compiler.cache.scratch() as folder:
        _dump(compiler, extension, folder, "--extract-elf", "all")
        return "".join(
            compiler.run([nvdisasm, "--print-code", "--print-line-info-inline", cubin], folder, read=[nvdisasm.parent])
            for cubin in folder.glob("*.cubin")
        )


def memory_accesses(compiler: Compiler, extension: Extension) -> dict[int, dict[str, Frames]]:
    """Where each instruction that touches memory comes from, by its offset and then by its kernel's mangled name."""
    found: dict[int, dict[str, Frames]] = defaultdict(dict)
    kernel, frames, upcoming = "", Frames(), Frames()
    for line in _with_source_lines(compiler, extension).splitlines():
        if line.startswith(".text."):
            kernel = line
        elif frame := _FRAME.search(line):
            upcoming += ((frame[1], frame[2]),)
        elif instruction := _INSTRUCTION.match(line):
            frames, upcoming = upcoming or frames, ()  # nvdisasm prints them only when they change
            if _ON_MEMORY.match(_opcode(instruction[2])):
                found[int(instruction[1], 16)][kernel] = frames
    return found
