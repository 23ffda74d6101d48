"""Warpsmith's own native library: the light binding's conversions, shared memory and the timed call."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from warpsmith.errors import SetupError
from warpsmith.sandbox.build.compiler import Compiler
from warpsmith.sandbox.build.spec import CompileError
from warpsmith.sandbox.build.toolchain import NATIVE
from warpsmith.text import digest

SONAME = "warpsmith_runtime.so"


def build_runtime(compiler: Compiler) -> Path:
    """Extensions link to this library alone, and reach torch's through it."""
    toolchain = compiler.toolchain
    gpu = "gpu.cpp" if toolchain.cuda_home else "no_gpu.cpp"
    sources = [NATIVE / name for name in ("module.cpp", "binding.cpp", "harness.cpp", "loader.cpp", gpu)]
    libraries = [
        "c10",
        "torch_cpu",
        "torch",
        "torch_python",
        *(["c10_cuda", "torch_cuda"] * bool(toolchain.torch.cuda)),
    ]

    def make(entry: Path) -> None:
        with compiler.cache.scratch() as folder, ThreadPoolExecutor() as threads:
            link = [f"-Wl,-soname,{SONAME},--no-as-needed", f"-L{toolchain.torch.root / 'lib'}"]
            link += [*(f"{source.stem}.o" for source in sources), *(f"-l{name}" for name in libraries), "-ldl"]
            try:
                list(threads.map(lambda source: compiler.run(compiler.cxx("-O1", "-c", source), folder), sources))
                compiler.run(compiler.cxx("-shared", *link, "-o", SONAME), folder)
            except CompileError as error:
                raise SetupError(f"Warpsmith's runtime does not build here:\n{str(error)[-3000:]}") from None
            (folder / SONAME).rename(entry / SONAME)

    key = digest(toolchain.key, [source.read_text() for source in sources])
    return compiler.cache.get(f"runtime-{key}", make) / SONAME
