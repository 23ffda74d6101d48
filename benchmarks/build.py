"""Seconds for the whole `warpsmith build` command, beside a new process with stock load_inline. Needs no GPU."""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

from common import EXAMPLES, broken, edited, example, machine, renewed, stock, timed


def ours(source: str, folder: Path, *, fails: bool = False) -> float:
    (path := folder / "candidate.py").write_text(source)
    command = [sys.executable, "-m", "warpsmith", "build", str(path), "--cache", str(folder / "cache")]
    done, seconds = timed(lambda: subprocess.run(command, capture_output=True, text=True, check=False))
    if done.returncode != fails or "(fast" not in done.stdout:
        sys.exit(done.stdout + done.stderr)
    return seconds


def theirs(source: str, folder: Path, *, fails: bool = False) -> float:
    done, seconds = timed(lambda: stock([(None, source)], folder))
    if ("undeclared" in done.stderr + done.stdout) != fails or bool(done.returncode) != fails:
        sys.exit(done.stderr[-2000:])
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--stock-runs", type=int, default=3)
    stock_runs = parser.parse_args().stock_runs
    print(machine())
    sources = [example(name)[1] for name in EXAMPLES]
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        print(f"once: the first build, with the precompiled header, {ours(renewed(sources[0]), folder):.1f} s")
        new, edits = [], []
        for source in sources * 3:
            new.append(ours(fresh := renewed(source), folder))
            edits.append(ours(edited(fresh), folder))
        yardstick = median(theirs(renewed(source), folder) for source in sources[:stock_runs])
        rows = [("new source", median(new), yardstick), ("edited kernel", median(edits), yardstick)]
        for where, on_device in (("a kernel", True), ("host code", False)):
            faulty = [broken(source, on_device=on_device) for source in sources]
            mine = median(ours(source, folder, fails=True) for source in faulty)
            stocks = median(theirs(source, folder, fails=True) for source in faulty[:stock_runs])
            rows.append((f"error in {where}", mine, stocks))
    for what, mine, stocks in rows:
        print(f"{what}: {mine:.2f} s against {stocks:.1f} s, {stocks / mine:.0f}x")


if __name__ == "__main__":
    main()
