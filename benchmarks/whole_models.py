"""Whole models with their packages installed, against the best of eager, torch.compile and CUDA graphs. Needs a GPU.

python benchmarks/whole_models.py accelerate WORK [NAME...] [--jobs N] [-- options of `warpsmith accelerate`]
python benchmarks/whole_models.py measure WORK [NAME...] [--jobs N] [--max-autotune]

`accelerate` plays the replies in benchmarks/replies. With `--model`, it asks through WORK/NAME/batch: answer the
requests there and run it again, until no model is waiting. WORK holds all its state, and the time that each model has
taken apart from waiting. `measure` installs each package with pip, and checks and times it in a new process. It needs
timm, transformers and torch_geometric; the replies are for the regions of transformers 5.17 and timm 1.0.29.

With --jobs, models compile side by side and take turns at timing. The time that each has taken then includes its waits.
"""

import argparse
import importlib
import json
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

ZOO = Path(__file__).with_name("zoo.py")
AVERAGED = ["llama", "deberta", "t5", "swin", "convnext", "efficientnet", "gat"]
SETTINGS = ["eager", "compile", "compile-graph", "max-autotune"]
NAMES = [*AVERAGED, "mamba2", "llama_generate", "llama_train"]
# These need much of the GPU's memory, and a process keeps its own while it waits for its turn.
ALONE = ["mamba2", "llama_train"]
REPLIES = Path(__file__).with_name("replies")
# How many of each model's regions to take, to reach those with replies. T5 has one to spare, in case ranks differ.
REGIONS = dict.fromkeys(NAMES, 2) | {"t5": 4, "swin": 3, "mamba2": 1, "llama_generate": 6}


def in_jobs(work: Callable[[str], Any], names: list[str], jobs: int) -> dict[str, Any]:
    together = [name for name in names if name not in ALONE]
    with ThreadPoolExecutor(jobs) as threads:
        results = dict(zip(together, threads.map(work, together), strict=True))
    return results | {name: work(name) for name in names if name in ALONE}


def state_of(folder: Path) -> dict[str, Any]:
    path = folder / "state.json"
    return json.loads(path.read_text()) if path.exists() else {"seconds": 0.0, "result": None}


def accelerate(name: str, folder: Path, options: list[str]) -> None:
    state = state_of(folder)
    if state["result"] and not state["result"]["requests"] and "--resume" not in options:
        print(f"{name}: done before; add --resume to give it more turns")
        return
    folder.mkdir(parents=True, exist_ok=True)
    command = [sys.executable, "-m", "warpsmith", "accelerate", f"{ZOO.resolve()}:{name}", "-o", "package", "--json"]
    command += ["--db", "warpsmith.db", *(["--train"] if name.endswith("_train") else [])]
    command += ["--model", f"recorded:{REPLIES.resolve()}", "--regions", str(REGIONS[name]), "--variants", "0"]
    command += options  # the last of each wins
    if re.search(r"--model[ =](?!recorded)", " ".join(options)):
        command += ["--batch", "batch"]
    began = time.monotonic()
    with (folder / "log.txt").open("a") as log:
        done = subprocess.run(command, cwd=folder, stdout=subprocess.PIPE, stderr=log, text=True)
    state["seconds"] += time.monotonic() - began
    state["result"] = result = json.loads(done.stdout) if done.stdout.strip() else None
    (folder / "state.json").write_text(json.dumps(state, indent=1))
    if not result:
        print(f"{name}: failed with code {done.returncode}; see {folder / 'log.txt'}")
    elif result["requests"]:
        print(f"{name}: waiting for the results of {', '.join(str(folder / path) for path in result['requests'])}")
    else:
        print(f"{name}: {result['speedup']:.2f}x of {result['baseline']}, in {state['seconds']:.0f} s")


def time_installed(name: str, folder: Path, max_autotune: bool) -> dict[str, Any]:
    """A model that gained nothing has no package, and counts as 1."""
    from warpsmith.capturing.regions.program import Program
    from warpsmith.workflows.whole_model import compare

    module = state_of(folder)["result"]["module"]
    program = Program.load(f"{ZOO}:{name}", train=name.endswith("_train"))
    settings = ["eager", "compile", "compile-graph"]
    if not module:
        return compare(program, settings + ["max-autotune"] * max_autotune).model_dump()
    with tempfile.TemporaryDirectory() as site:
        pip = [sys.executable, "-m", "pip", "install", "-q", "--no-index", "--no-deps", "--no-build-isolation"]
        subprocess.run([*pip, "--target", site, str(folder / "package")], check=True, stdout=sys.stderr)
        sys.path.insert(0, site)
        package = importlib.import_module(module)
        tolerance = json.loads(Path(site, module, "card.json").read_text())["tolerance"]
        rivals = settings + ["max-autotune"] * max_autotune
        times = compare(program, rivals, package.compile, tolerance, new_settings=settings)
        assert all(region["kernel"] for region in package.stats()["regions"].values()), package.stats()
    return times.model_dump()


def row(name: str, folder: Path, times: dict[str, Any]) -> float:
    """Prints it, and returns the speedup over the best setting but max-autotune."""
    state, without = state_of(folder), times["latency_us"]
    best = min(time_us for setting, time_us in without.items() if setting != "max-autotune")
    ours = min(times["with_kernels_us"].values(), default=best)
    kept = [region for region in state["result"]["regions"] if region["kept"]]
    cells = [
        f"{without[x] / 1000:.2f}" if x in without else "fails" if x in times["failures"] else "" for x in SETTINGS
    ]
    peaks = [times[key].get("compile") for key in ("peak_bytes", "with_kernels_peak_bytes")]
    memory = f"{peaks[0] / 1e9:.1f} GB to {peaks[1] / 1e9:.1f}" if all(peaks) else ""
    regions = ", ".join(f"{x['name']} {x['speedup']:.2f}x{'' if x['has_kernel'] else ' (no kernel)'}" for x in kept)
    cells += [f"{ours / 1000:.2f}", f"{best / ours:.2f}x", memory, f"{state['seconds']:.0f}", regions]
    print(f"| {name} | {' | '.join(cells)} |", flush=True)
    return best / ours


def measure(work: Path, names: list[str], max_autotune: bool, jobs: int) -> None:
    def measure_one(name: str) -> float | None:
        result = state_of(work / name)["result"]
        command = [sys.executable, __file__, "time-one", str(work), name, *["--max-autotune"] * max_autotune]
        if not result or result["requests"]:
            print(f"| {name} | not finished |")
        elif (done := subprocess.run(command, stdout=subprocess.PIPE, text=True)).returncode:
            print(f"| {name} | failed |")
        elif "OutOfMemoryError" in str((times := json.loads(done.stdout.splitlines()[-1]))["failures"]):
            print(f"| {name} | a baseline ran out of memory; measure it without --jobs |")
        else:
            return row(name, work / name, times)
        return None

    columns = ["Model", *(f"{x}, ms" for x in SETTINGS), "Package, ms", "Speedup", "Peak", "accelerate, s", "Kept"]
    print(f"| {' | '.join(columns)} |\n|{'---|' * len(columns)}")
    speedups = in_jobs(measure_one, names, jobs)
    if averaged := [speedups[name] for name in AVERAGED if speedups.get(name)]:
        mean = statistics.geometric_mean(averaged)
        print(f"\nGeometric mean of {len(averaged)} of the {len(AVERAGED)} averaged models: {mean:.2f}x")


def main() -> None:
    split = sys.argv.index("--") if "--" in sys.argv else len(sys.argv)
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("action", choices=["accelerate", "measure", "time-one"])
    parser.add_argument("work", type=Path)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"some of {', '.join(NAMES)}")
    parser.add_argument("--max-autotune", action="store_true", help="time that too; it compiles for many minutes")
    parser.add_argument("--jobs", type=int, default=1, help="models at once")
    options = parser.parse_args(sys.argv[1:split])
    work, names = options.work.resolve(), options.names or NAMES
    if unknown := set(names) - set(NAMES):
        parser.error(f"there is no model named {min(unknown)}")
    if any(option.startswith("--precision") for option in sys.argv[split:]):
        parser.error("the packages are measured at PyTorch's default precision, so they must be made at it")
    if options.action == "accelerate":
        in_jobs(lambda name: accelerate(name, work / name, sys.argv[split + 1 :]), names, options.jobs)
    elif options.action == "measure":
        measure(work, names, options.max_autotune, options.jobs)
    else:
        print(json.dumps(time_installed(names[0], work / names[0], options.max_autotune)))


if __name__ == "__main__":
    main()
