"""Commands that build or judge sources with no model."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from warpsmith.cli.settings import Building, Json, Judging, with_groups
from warpsmith.errors import SetupError
from warpsmith.text import printable, read_text

if TYPE_CHECKING:
    from warpsmith.cli.wiring import Workshop
    from warpsmith.records import Attempt, Rules, Task

commands = typer.Typer()
Candidates = Annotated[list[Path], typer.Argument(metavar="CANDIDATE...", help="Python files that define ModelNew.")]


def _judge_all(shop: "Workshop", jobs: list[tuple["Task", "Attempt", "Rules"]], *, as_json: bool) -> typer.Exit:
    from warpsmith.cli import wiring
    from warpsmith.report import terminal

    def judge(job: tuple["Task", "Attempt", "Rules"]) -> "Attempt":
        task, attempt, rules = job
        if attempt.source is None:
            return attempt
        shop.progress.doing(task, f"judging attempt {attempt.id}")
        return shop.store.set_verdict(attempt, shop.sandbox.evaluate(task, attempt.source, rules))

    wiring.prepare(shop, len(jobs))
    statuses = []
    for attempt in wiring.side_by_side(judge, jobs, shop.sandbox.backend.width):
        assert attempt.verdict
        statuses.append(attempt.verdict.status)
        with shop.progress.paused():
            terminal.show_verdict(attempt, as_json=as_json)
    return wiring.exit_for(statuses)


def _check_winners(shop: "Workshop", settings: Judging, *, as_json: bool) -> typer.Exit:
    from warpsmith.cli import wiring
    from warpsmith.report.drift import Drift, show_drift

    rules, backend = settings.rules(shop.kind), shop.sandbox.backend

    def winner_of(task: "Task") -> "Attempt | None":
        found = shop.store.winner(task, rules, backend.device)
        found = found or shop.store.best(rules.clock, task_hash=task.hash, precision=rules.precision)
        return found if found and wiring.kind_of(found) == shop.kind else None

    def judge(winner: "Attempt") -> Drift:
        assert winner.verdict and winner.source
        task, terms = shop.store.task_of(winner), settings.rules(shop.kind, winner.verdict.rules)
        return Drift(winner, winner.verdict, shop.sandbox.evaluate(task, winner.source, terms))

    winners = list(filter(None, map(winner_of, shop.store.tasks())))
    if not winners:
        raise SetupError(f"{shop.store.name} has no correct attempt for --device {shop.kind} at this precision")
    wiring.prepare(shop, len(winners))
    code = 0
    for drift in wiring.side_by_side(judge, winners, backend.width):
        code = max(code, 2 if drift.after.status.blameless else int(drift.regression is not None))
        with shop.progress.paused():
            show_drift(drift, as_json=as_json)
    return typer.Exit(code)


@commands.command("eval")
@with_groups
def evaluate(
    task: Annotated[str, typer.Argument(metavar="TASK", help="A built-in name or a file.")],
    candidates: Candidates,
    settings: Judging,
    as_json: Json = False,
) -> None:
    """Judge candidate files, and store them as attempts."""
    from warpsmith.cli import wiring
    from warpsmith.records import Draft
    from warpsmith.tasks.resolve import resolve_one

    found = resolve_one(task)
    drafts = [Draft(origin=path.name, source=read_text(path, "candidate")) for path in candidates]
    with wiring.workshop(settings) as shop:
        rules = settings.rules(shop.kind)
        raise _judge_all(shop, [(found, attempt, rules) for attempt in shop.store.add(found, drafts)], as_json=as_json)


@commands.command()
@with_groups
def probe(
    tasks: Annotated[list[str], typer.Argument(metavar="TASK...", help="Built-in names, files, folders or globs.")],
    settings: Judging,
    as_json: Json = False,
) -> None:
    """Check that tasks can tell a right kernel from a wrong one."""
    from warpsmith.cli import wiring
    from warpsmith.db.store import Store
    from warpsmith.records import Status
    from warpsmith.report import terminal
    from warpsmith.tasks.resolve import resolve

    found, statuses = resolve(tasks), []
    with wiring.workshop(settings, Store(settings.db, create=False)) as shop:
        wiring.prepare(shop, len(found))
        describe = partial(shop.sandbox.describe, rules=settings.rules(shop.kind), with_baselines=False)
        for task, report in zip(found, wiring.side_by_side(describe, found, shop.sandbox.backend.width), strict=True):
            statuses.append(report.refusal.status if report.refusal else Status.CORRECT)
            with shop.progress.paused():
                terminal.show_probe(task, report, as_json=as_json)
    raise wiring.exit_for(statuses)


@commands.command()
@with_groups
def build(
    candidates: Candidates,
    settings: Building,
    arch: Annotated[str | None, typer.Option(help="Target, such as sm_90.  [default: this GPU's, else sm_90]")] = None,
    stock: Annotated[bool, typer.Option("--stock", help="Use torch's own builder, as an export does.")] = False,
    as_json: Json = False,
) -> None:
    """Compile candidates and nothing more. Needs no GPU."""
    import json

    from warpsmith.sandbox.build.only import build_only

    sources = [read_text(path, "candidate") for path in candidates]
    failed = False
    for path, result in zip(candidates, build_only(sources, settings.options(), arch, stock=stock), strict=True):
        failed |= result.status != "built"
        build = {"path": result.path, "seconds": round(result.seconds, 3)}
        if as_json:
            print(
                json.dumps({"candidate": str(path), "status": result.status, "message": result.message, "build": build})
            )
        else:
            print(
                printable(f"{path}: {result.status} ({result.path}, {result.seconds:.2f} s)\n{result.message}".strip())
            )
    raise typer.Exit(int(failed))


@commands.command()
@with_groups
def replay(
    settings: Judging,
    attempt_id: Annotated[int | None, typer.Argument(metavar="[ATTEMPT_ID]")] = None,
    run: Annotated[int | None, typer.Option(metavar="RUN_ID", help="Replay every attempt of a run.")] = None,
    best: Annotated[
        bool, typer.Option("--best", help="Check each task's winner for a regression; stores nothing.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Judge stored attempts again, with no model call.

    Each result is stored as a new attempt. The original's rules apply, except those given here.
    """
    from warpsmith.cli import wiring
    from warpsmith.db.store import Store
    from warpsmith.records import Draft

    if (attempt_id is not None) + (run is not None) + best != 1:
        raise SetupError("give one of an attempt's id, --run RUN_ID and --best")
    store = Store(settings.db, create=False)
    if best:
        with wiring.workshop(settings, store) as shop:
            raise _check_winners(shop, settings, as_json=as_json)
    if run is not None and not store.runs(run_id=run):
        raise SetupError(f"there is no run {run} in {store.name}")
    numbers = [attempt_id] if attempt_id is not None else [row["attempt_id"] for row in store.summaries(run_id=run)]
    originals = [store.attempt(number) for number in numbers]
    if not originals:
        raise SetupError(f"run {run} has no attempts")
    with wiring.workshop(settings, store, wiring.kind_of(originals[0])) as shop:
        jobs = []
        for original in originals:
            task, kept = store.task_of(original), original.verdict if original.source is None else None
            (attempt,) = store.add(
                task, [Draft(origin="replay", parent_id=original.id, source=original.source, verdict=kept)]
            )
            jobs.append(
                (task, attempt, settings.rules(shop.kind, original.verdict.rules if original.verdict else None))
            )
        raise _judge_all(shop, jobs, as_json=as_json)
