"""How well a timing repeats: one kernel against itself, on an idle machine and then while every builder is busy."""

import ast
import itertools
import threading
from concurrent.futures import ThreadPoolExecutor
from statistics import median

from common import RULES, correct, example, gpu_sandbox, machine, renewed

from warpsmith.records import NOISE
from warpsmith.sandbox.build.discover import discover

REPEATS = 20


def main() -> None:
    print(machine())
    task, source = example("pairwise_distance")
    rules, done = RULES.model_copy(update={"baselines": ("eager",)}), threading.Event()
    with gpu_sandbox() as sandbox, ThreadPoolExecutor(sandbox.backend.width) as threads:
        sandbox.backend.prepare(1, print)

        def keep_building() -> None:
            while not done.is_set():
                sandbox.backend.build(discover(ast.parse(renewed(source)))[0][0].spec, source, stock=False)

        def repeat() -> list:
            return [correct(sandbox.evaluate(task, source, rules)).timing for _ in range(REPEATS)]

        idle = repeat()
        for _ in range(sandbox.backend.builders):
            threads.submit(keep_building)
        try:
            busy = repeat()
        finally:
            done.set()

    for clock in NOISE:
        quiet, loaded = ([timing.on(clock).median for timing in timings] for timings in (idle, busy))
        pairs = list(itertools.permutations(idle, 2))
        wins = sum(first.against(second, clock) == "faster" for first, second in pairs)
        spread = max(abs(value / median(quiet) - 1) for value in quiet)
        print(
            f"{clock}: median {median(quiet):.2f} us, furthest of {REPEATS} {spread:.1%} off; "
            f"called faster than itself in {wins} of {len(pairs)} pairs; "
            f"while building {median(loaded):.2f} us ({median(loaded) / median(quiet) - 1:+.1%})"
        )
        print("  idle:", *(f"{value:.2f}" for value in quiet), "\n  busy:", *(f"{value:.2f}" for value in loaded))


if __name__ == "__main__":
    main()
