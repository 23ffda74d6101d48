"""The host unit, over a precompiled header.

The slim header holds `at::Tensor` and little else, and goes with the light binding. What fails over it is built again
over the wide one, which is all that the stock build includes, with pybind11. So an error there is the candidate's.
"""

import json
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from warpsmith.compiler import cutlass, diagnostics
from warpsmith.compiler.cuda_paths import target_root, uses_cutlass
from warpsmith.compiler.device import without_blank_lines
from warpsmith.compiler.diagnostics import CPP, CUDA, FUNCTIONS
from warpsmith.compiler.flags import Flags
from warpsmith.compiler.lexer import lex, names
from warpsmith.compiler.process import Compiler, demangled, keep, symbols
from warpsmith.compiler.spec import CompileError, Spec, Unsupported
from warpsmith.compiler.split import Split
from warpsmith.compiler.stubs import stub_symbols
from warpsmith.compiler.toolchain import INCLUDE
from warpsmith.errors import InfraError
from warpsmith.text import digest

_UMBRELLA = re.compile(
    r"^[ \t]*#[ \t]*include[ \t]*[<\"]"
    r"(torch/(extension|types|torch|all)|ATen/(ATen|Functions|cuda/CUDAContext|cuda/Exceptions))\.h[>\"]",
    re.MULTILINE,
)
# torch::tensor and requires_grad would compile over the slim header but mean something else.
_NEEDS_WIDE = re.compile(r"PYBIND11_MODULE|TORCH_LIBRARY|requires_grad|torch::(tensor\b|nn::|autograd)|\bpy(bind11)?::")
_ON_DEMAND = {
    "ATen/cuda/CUDAContextLight.h": r"DeviceProperties|CUDABlas|warp_size|cublas",
    "ATen/cuda/Exceptions.h": r"AT_CUDA_CHECK|TORCH_CUDABLAS_CHECK",
    "cuda_fp16.h": r"half",
    "cuda_bf16.h": r"bfloat16",
}
# Extensions link to this library alone, and reach torch's through it. The worker builds and loads it.
SONAME = "warpsmith_harness.so"
_UNDECLARED = re.compile(r"'(\w+)' (?:was not declared|has not been declared|does not name a type)")
_PLAINLY_OWN = re.compile(
    r"expected (?:',' or )?';'|.*: (No such file or directory|Permission denied)|stray |#error(?! only nvcc)"
    r"|static assertion failed|invalid conversion from"
    r"|'(const )?class at::Tensor' has no member"
    r"|missing terminating|redeclaration of|too (few|many) arguments to function '[^:(]*\("
)
_IN_CUTLASS = re.compile(r"(?m)^\S*/cut(?:lass|e)/\S+: error: (.*)")
# gcc lacks nvcc's built-in functions, and is shown CUTLASS without wmma.
_NVCCS_OWN = re.compile(r"'__\w+'|[Ww]mma|only nvcc|asm")
# Without inlining, CuTe takes half a millisecond of each call to make its tensor maps. The macros are as without -O1,
# or gcc would pass over the precompiled header.
_OPTIMISED = ("-O1", "-U__OPTIMIZE__", "-D__NO_INLINE__")
# Of what gcc lets pass under -fpermissive, nvcc accepts only this.
_LET_PASS = re.compile(r"(?m)^(?!.*changes meaning)(\S+: )warning(: .*\[-fpermissive\])$")


def header(compiler: Compiler, name: str, flags: tuple[str, ...], *, cuda: bool) -> Path:
    """The entry that holds include/`name` precompiled, and an empty library that stands for the harness in a link."""
    options = [*flags, *(["-DWARPSMITH_CUDA", *compiler.toolchain.torch.nvcc_flags] if cuda else [])]
    options = [option for option in options if not option.startswith("--")]
    options += [f"-I{folder}" for folder in (INCLUDE, INCLUDE / name.removesuffix(".h")) if folder.is_dir()]

    def make(entry: Path) -> None:
        (entry / "header.h").write_text(f"#include <{name}>\n")
        (entry / "flags.json").write_text(json.dumps(options))
        try:
            compiler.run(compiler.cxx(*options, "-x", "c++-header", "header.h"), entry)
            compiler.run(compiler.cxx("-shared", f"-Wl,-soname,{SONAME}", "-xc++", "/dev/null", "-o", SONAME), entry)
        except CompileError as error:
            if {*flags} - {"-g1"}:
                raise Unsupported("the flags do not suit torch's headers") from error
            raise InfraError(f"torch's headers do not compile here:\n{str(error)[-1500:]}") from None

    return compiler.cache.get(f"header-{digest(compiler.toolchain.key, name, options)}", make)


def _refuse_what_was_let_pass(output: str) -> None:
    """-fpermissive is for CUTLASS's headers. The candidate's own code must also pass the stock build."""
    for found in _LET_PASS.finditer(output):
        if found[1].startswith((CPP, CUDA)):
            raise CompileError(f"{found[1]}error{found[2]}")


class Host:
    def __init__(self, compiler: Compiler, spec: Spec, parts: Split | None, flags: Flags) -> None:
        self._compiler, self._spec, self._flags = compiler, spec, flags
        self._cuda = parts.host if parts else ""
        self._device_only = parts.device_only if parts else frozenset()
        self._text = f"{spec.cpp}\n{self._cuda}"
        self.uses_cutlass = bool(parts) and uses_cutlass(self._text)
        inputs = flags.no_assertions, spec.cpp, without_blank_lines(self._cuda), spec.functions, spec.with_cuda
        self.entry_name = f"host-units-{digest(compiler.toolchain.key, flags.header, flags.macros, flags.link, inputs)}"

    def make_slim(self, entry: Path, cancel: threading.Event) -> None:
        if self._spec.functions is None or _NEEDS_WIDE.search(self._text):
            raise Unsupported("the source needs pybind11 or torch's C++ frontend")
        ops = self._compiler.toolchain.torch.root / "include" / "ATen" / "ops"
        called = set(re.findall(r"(?<![.>\w])(\w+?)(?:_outf?|_)?\s*\(", self._text))
        headers = [f"ATen/ops/{name}.h" for name in sorted(called) if (ops / f"{name}.h").exists()]
        if self._spec.with_cuda:
            headers += [name for name, sign in _ON_DEMAND.items() if re.search(sign, self._text)]
        table = "".join(f"WARPSMITH_BIND({name})" for name in self._spec.functions)
        unit = [f"#include <{name}>" for name in headers]
        unit += [f'#line 1 "{CPP}"', self._spec.cpp, f'#line 1 "{FUNCTIONS}"', f"WARPSMITH_FUNCTIONS({table})"]
        unit += [f'#line 1 "{CUDA}"', self._cuda]
        try:
            self._build(entry, "slim.h", [_UMBRELLA.sub("", "\n".join(unit))], cancel)
        except CompileError as error:
            if not self._is_plainly_own(str(error)):
                raise Unsupported("the source may need more of torch's headers") from error
            raise
        self._describe(entry)

    def make_wide(self, entry: Path, cancel: threading.Event) -> None:
        main = [f'#line 1 "{CPP}"', self._spec.cpp]
        if self._spec.functions is not None:
            table = "".join(f"WARPSMITH_BIND({name})" for name in self._spec.functions)
            main += [f'#line 1 "{FUNCTIONS}"', f"WARPSMITH_FUNCTIONS({table})"]
        units = ["\n".join(main), *([f'#line 1 "{CUDA}"\n{self._cuda}'] if self._cuda else [])]
        try:
            self._build(entry, "wide.h", units, cancel)
        except CompileError as error:
            if self._may_need_nvcc(str(error)):
                raise Unsupported("the host code may need nvcc") from error
            raise
        self._describe(entry)

    def _preamble(self) -> str:
        """Sources and headers choose their code by nvcc's version, and must choose alike in both units."""
        lines = ["#define NDEBUG\n#include <cassert>\n"] if self._flags.no_assertions else []
        if not self._cuda:
            return "".join(lines)
        version = zip(("MAJOR", "MINOR", "BUILD"), str(self._compiler.toolchain.cuda_version).split("."), strict=True)
        lines += [f"#define __CUDACC_VER_{part}__ {number}\n" for part, number in version]
        return "".join(lines) + ("#include <cutlass_host.h>\n" if self.uses_cutlass else "")

    def _build(self, entry: Path, header_name: str, units: list[str], cancel: threading.Event) -> None:
        compiler = self._compiler
        precompiled = header(compiler, header_name, self._flags.header, cuda=self._spec.with_cuda)
        options = [*json.loads((precompiled / "flags.json").read_text()), *self._flags.macros]
        readable = [precompiled]
        if self.uses_cutlass:
            # nvcc hides device code from the host compiler, and CUTLASS has much there that gcc would refuse.
            readable.append(rewritten := cutlass.host_headers(compiler))
            options += ["-fpermissive", f"-I{rewritten}", *_OPTIMISED]
        with compiler.cache.scratch() as folder, ThreadPoolExecutor() as threads:

            def compile_unit(number: int) -> CompileError | None:
                (folder / f"{number}.cpp").write_text(f"{self._preamble()}{units[number]}\n")
                files = ["-include", str(precompiled / "header.h"), "-c", f"{number}.cpp"]
                command = compiler.cxx(*options, *files, quiet=not self.uses_cutlass)
                try:
                    _refuse_what_was_let_pass(compiler.run(command, folder, read=readable, cancel=cancel, hasty=True))
                except CompileError as error:
                    if len(units) > 1:
                        cancel.set()
                    return error
                return None

            jobs = [threads.submit(compile_unit, number) for number in range(len(units))]
            for job in sorted(jobs, key=lambda job: job.exception() is not None):
                if error := job.result():
                    raise error
            objects = [f"{number}.o" for number in range(len(units))]
            libraries = ["-Wl,--no-as-needed", str(precompiled / SONAME), f"-L{compiler.links}", *self._flags.link]
            libraries += [f"-L{compiler.toolchain.torch.root / 'lib'}"]
            command = compiler.cxx("-shared", *self._flags.header, *objects, *libraries, "-o", "host.so")
            compiler.run(command, folder, read=[precompiled, compiler.links])
            for name in ("host.so", *objects):  # the objects are linked again when the extension ships
                keep(folder / name, entry / name)

    def _describe(self, entry: Path) -> None:
        """List the kernel stubs and the module's name, and refuse a bound function that nothing defines."""
        listed = symbols(entry / "host.so")
        functions = self._spec.functions or ()
        missing = [s.name for s in listed if s.kind == "U" and any(name in s.name for name in functions)]
        for signature in demangled(missing):
            if signature.partition("(")[0] in functions:
                raise CompileError(f"error: {signature} is declared, but no definition has that signature")
        defined = [symbol for symbol in listed if symbol.kind != "U"]
        # An optimised function also has local symbols, such as PyInit_name.cold.
        exported = [symbol.name for symbol in defined if symbol.kind == "T"]
        modules = [name.removeprefix("PyInit_") for name in exported if name.startswith("PyInit_")]
        stubs = sorted(stub_symbols({symbol.name for symbol in defined}))
        if not {*stubs} <= {symbol.name for symbol in defined if symbol.kind in "TW"}:
            raise Unsupported("a kernel that is not visible outside its file")
        listing = {
            "module": modules[0] if modules else None,
            "stubs": dict(zip(stubs, demangled(stubs), strict=True)),
            "variables": [symbol.name for symbol in defined if symbol.kind in "BDRu"],
        }
        (entry / "host.json").write_text(json.dumps(listing))

    def _names_device_code(self, message: str) -> bool:
        """Whether the error is about something that the split took out of the host unit."""
        undeclared = _UNDECLARED.match(message)
        return bool(undeclared and undeclared[1] in self._device_only)

    def _is_plainly_own(self, output: str) -> bool:
        """Whether the first error is of a kind that no further header could mend."""
        errors = diagnostics.parse(output)
        if not errors or errors[0].file not in (CPP, CUDA, FUNCTIONS):
            return False
        first = errors[0]
        if first.file == CUDA and self._names_device_code(first.message):
            return False
        if (inside := _IN_CUTLASS.search(output)) and inside[1] == first.message:
            return not _NVCCS_OWN.search(first.message)
        source = (self._spec.cpp if first.file == CPP else self._cuda).split("\n")
        line = "".join(source[first.line - 1 : first.line])
        if undeclared := _UNDECLARED.match(first.message):
            name = undeclared[1]
            is_variable = name.islower() and not re.search(rf"\b{name}\s*(\(|::|<|[*&]*\s*\w)", line)
            return first.file == FUNCTIONS or (is_variable and "using namespace" not in self._text)
        return bool(_PLAINLY_OWN.match(first.message)) and "warpsmith::launch" not in line

    def _may_need_nvcc(self, output: str) -> bool:
        """Whether the first error may come from the split, or from a name that only nvcc gives to host code."""
        errors = diagnostics.parse(output)
        if not self._cuda or (errors and errors[0].file in (CPP, FUNCTIONS, "")):
            return False
        if not errors or errors[0].file != CUDA or (self.uses_cutlass and _NVCCS_OWN.search(errors[0].message)):
            return True
        line = "".join(self._cuda.split("\n")[errors[0].line - 1 : errors[0].line])
        if self._names_device_code(errors[0].message):
            return True
        if "warpsmith::launch" in line or re.search(r"\b(__\w+|cuda[A-Z]\w+|half2?|nv_bfloat162?)\b", line):
            return True
        if re.match(r"'[A-Z]\w*' (is not a member of|in namespace)", errors[0].message):
            return True  # torch declares some of its types to nvcc alone
        undeclared = _UNDECLARED.match(errors[0].message)
        math = target_root(self._compiler.toolchain.require_cuda()) / "include" / "crt" / "math_functions.hpp"
        return bool(undeclared and f"{undeclared[1]}(" in line and undeclared[1] in names(lex(math.read_text())))
