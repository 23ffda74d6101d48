"""Each task's last recorded reply against its best baseline, certified, on both clocks. Prints a Markdown table."""

import argparse
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import geometric_mean
from typing import get_args

from common import RULES, gpu_sandbox, machine

from warpsmith.agent.recorded import SHIPPED
from warpsmith.agent.replies import extract
from warpsmith.diagnosis import nearness
from warpsmith.records import Certificate, Clock, Reply, Task, Verdict
from warpsmith.sandbox.options import Options
from warpsmith.tasks.resolve import builtin_tasks, resolve
from warpsmith.text import duration

CLOCKS = get_args(Clock)


def sources(folder: Path, task: Task) -> list[str]:
    replies = sorted((folder / "cuda" / task.name).glob("*.md"), key=lambda path: int(path.stem))
    return [extract(Reply(text=path.read_text()))[0] for path in replies]


def cell(verdict: Verdict, clock: Clock) -> str:
    if not verdict.timing:
        return verdict.status
    outcome = {"faster": "", "tie": ", a tie", "slower": ", a loss", None: ""}[verdict.outcome(clock)]
    ratio = f"{verdict.speedup(clock) or 0:.2f}x of {verdict.rival(clock)}"
    return f"{duration(verdict.timing.on(clock).median)}, {ratio}{outcome}"


def mean(verdicts: list[Verdict], clock: Clock) -> str:
    """A kernel that fails counts as 1: the user keeps PyTorch."""
    return f"{geometric_mean(verdict.speedup(clock) or 1 for verdict in verdicts):.2f}x"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=list(builtin_tasks()))
    parser.add_argument("--replies", type=Path, default=SHIPPED, help="a folder, as for --model recorded:FOLDER")
    parser.add_argument("--first", type=Path, help="a folder whose first replies are timed as well")
    parser.add_argument("--no-certify", action="store_true")
    parser.add_argument("--judges", type=int, default=0)
    args = parser.parse_args()
    print(machine())
    tasks = resolve(args.tasks)

    with gpu_sandbox(Options(judges=args.judges)) as sandbox, ThreadPoolExecutor(len(tasks)) as threads:
        sandbox.backend.prepare(len(tasks), print)

        def measure(task: Task) -> tuple[Verdict, Verdict]:
            source = sources(args.replies, task)[-1]
            if args.no_certify:
                certificate = Certificate(source=source, verdict=sandbox.evaluate(task, source, RULES))
            else:
                certificate = sandbox.certify(task, source, RULES)
            first = best = certificate.verdict
            if args.first:
                first = sandbox.evaluate(task, sources(args.first, task)[0], RULES.model_copy(update={"baselines": ()}))
                first = first.model_copy(update={"baselines": best.baselines})
            remarks = [f"{check.name} {check.result}: {check.detail}" for check in certificate.checks if check.detail]
            remarks += [f"{baseline.name} {baseline.note}" for baseline in best.baselines if baseline.note]
            cells = [cell(best, clock) for clock in CLOCKS] + [f"{nearness(best) or 0:.0%}"]
            cells += [" / ".join(f"{first.speedup(clock) or 0:.2f}x" for clock in CLOCKS)] * bool(args.first)
            print(f"| {task.name} |", *(f"{text} |" for text in cells), best.message, *remarks, flush=True)
            return first, Verdict(status="incorrect") if certificate.failure else best

        print("| Task | Latency | Device time | Floor |", "First attempt |" * bool(args.first))
        firsts, bests = map(list, zip(*threads.map(measure, tasks), strict=True))
    print("| Geometric mean |", *(f"{mean(bests, clock)} |" for clock in CLOCKS), "|", end=" ")
    print(f"{' / '.join(mean(firsts, clock) for clock in CLOCKS)} |" * bool(args.first))


if __name__ == "__main__":
    main()
