"""Do this tree's prompts get faster kernels than an older release's, from the same model in the same number of rounds?

    mkdir old && git archive 38bbce0 warpsmith | tar -x -C old
    python benchmarks/prompts.py FOLDER TASK... --old old --rounds 3

Each call has both trees judge the replies that have been saved, and write their next requests. It lists each request
with the file that its reply goes in. Give a model the request and nothing else, save the reply, and call this again.
When no request is left, this tree's judge times both winners of each task in turn. FOLDER may move between calls.
Other flags go to `warpsmith run` in both trees.
"""

import argparse
import contextlib
import json
import os
import subprocess
import sys
from pathlib import Path
from statistics import geometric_mean, median

from common import print_row

import warpsmith
from warpsmith.host.devices import choose_devices
from warpsmith.host.options import Options, default_root
from warpsmith.records import Rules, Task
from warpsmith.sandbox.local import LocalBackend
from warpsmith.sandbox.pipeline import Pipeline
from warpsmith.tasks.resolve import resolve_one
from warpsmith.worker.languages import choose_language
from warpsmith.workflows.workshop import side_by_side

ARM = Path(__file__).with_name("prompts_arm.py")
# The older release has no in-model clock.
COMMON_FLAGS = ("--clock=device", "--baselines=eager,compile", "--patience=0", "--fresh", "--no-certify")
TIMINGS = 3


def call(tree: Path, folder: Path, *arguments: str) -> str:
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, [str(tree), os.getenv("PYTHONPATH")]))}
    command = [sys.executable, "-P", str(ARM), *arguments]
    done = subprocess.run(command, cwd=folder, env=environment, stdout=subprocess.PIPE, text=True)
    if done.returncode not in (0, 1) or not done.stdout:  # 1 is a task with no correct kernel yet
        sys.exit(f"the run in {folder} failed, with exit code {done.returncode}")
    return done.stdout


def play(tree: Path, folder: Path, tasks: list[Task], flags: list[str]) -> dict[str, str]:
    """Go on with the run in `folder`. Returns each task's best source so far."""
    for name in ("tasks", "replies"):
        (folder / name).mkdir(parents=True, exist_ok=True)
    for task in tasks:
        (folder / "tasks" / f"{task.name}.py").write_text(task.source)
    files = [f"tasks/{task.name}.py" for task in tasks]
    output = call(tree, folder, "run", *files, "--model=recorded:replies", "--resume", "--json", *COMMON_FLAGS, *flags)
    results = [json.loads(line) for line in output.splitlines()]
    return {
        result["task"]: call(tree, folder, "show", str(result["best"]["attempt_id"]), "--source")
        for result in results
        if result["best"]
    }


def unanswered(folder: Path) -> list[tuple[Path, Path]]:
    requests = sorted(folder.glob("requests/*/*/*.md"))
    pairs = [(path, folder / "replies" / path.relative_to(folder / "requests")) for path in requests]
    return [(request, reply) for request, reply in pairs if not reply.exists()]


def race(sandbox: Pipeline, rules: Rules, task: Task, winners: dict[str, dict[str, str]]) -> float | None:
    """The ratio is of the medians of a few verdicts each, on the in-model clock."""
    times: dict[str, list[float]] = {arm: [] for arm in winners}
    failures = {arm: "no correct kernel" for arm, sources in winners.items() if task.name not in sources}
    for arm in [*winners] * TIMINGS:
        if arm not in failures:
            verdict = sandbox.evaluate(task, winners[arm][task.name], rules)
            if verdict.timing:
                times[arm].append(verdict.timing.on(rules.clock).median)
            else:
                failures[arm] = verdict.status.value
    ratio = None if failures else median(times["old"]) / median(times["new"])
    cells = [failures.get(arm) or f"{median(times[arm]):.1f} us" for arm in winners]
    print_row(task.name, *cells, f"{ratio:.2f}x" if ratio else "")
    return ratio


def compare(tasks: list[Task], winners: dict[str, dict[str, str]], device: str | None, language: str | None) -> None:
    print_row("task", *winners, "old / new")
    print_row(*["---"] * 4)
    with contextlib.closing(Pipeline(LocalBackend(choose_devices(device), Options()))) as sandbox:
        rules = Rules(language=choose_language(language, sandbox.kind).name, baselines=("eager",))
        sandbox.prepare(len(tasks), print)
        ratios = [*filter(None, side_by_side(lambda task: race(sandbox, rules, task, winners), tasks, sandbox.width))]
    if ratios:
        print_row(f"geometric mean of {len(ratios)}", "", "", f"{geometric_mean(ratios):.2f}x")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("tasks", nargs="+")
    parser.add_argument("--old", type=Path, required=True, help="a folder with the older release's warpsmith/")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--device")
    parser.add_argument("--language")
    args, flags = parser.parse_known_args()
    if not (args.old / "warpsmith" / "__init__.py").exists():
        parser.error(f"{args.old} has no warpsmith/ in it")
    flags += [f"--{name}={value}" for name in ("device", "language") if (value := getattr(args, name))]
    flags.append(f"--turns={args.rounds}")

    tasks = [resolve_one(name) for name in args.tasks]
    arms = {
        "old": (args.old.resolve(), args.folder / "old", tasks, [*flags, f"--cache={default_root()}-old"]),
        "new": (Path(warpsmith.__file__).parents[1], args.folder / "new", tasks, flags),
    }
    width = 1 if choose_devices(args.device)[0].kind == "cpu" else len(arms)  # on a GPU the two take turns at timing
    winners = dict(zip(arms, side_by_side(lambda arm: play(*arm), arms.values(), width), strict=True))
    waiting = [pair for arm in winners for pair in unanswered(args.folder / arm)]
    for request, reply in waiting:
        print(f"{request} -> {reply}")
    if not waiting:
        compare(tasks, winners, args.device, args.language)


if __name__ == "__main__":
    main()
