"""Commands that write files for others."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from warpsmith.cli.settings import DEFAULT_DB, Db, Json, Judging, with_groups
from warpsmith.errors import InfraError, SetupError

if TYPE_CHECKING:
    from warpsmith.db.store import Store
    from warpsmith.records import Task

commands = typer.Typer()


def _wanted(store: "Store", reference: str | None, *, everything: bool) -> dict[str, "Task"]:
    """By module name. Of a task that has been edited, `everything` takes the version that was tried last."""
    from warpsmith.cli.lookup import stored_tasks
    from warpsmith.export.package import module_name

    if (reference is None) != everything:
        raise SetupError("give one of TASK and --all")
    tasks = (
        list({task.name: task for task in store.tasks()}.values())
        if everything
        else stored_tasks(store, reference or "")
    )
    if not tasks:
        raise SetupError(f"{store.name} has no attempts")
    if len(tasks) > 1 and not everything:
        raise SetupError(f"{reference} holds {len(tasks)} tasks; name one, or give --all")
    names = [module_name(task) for task in tasks]
    return {name + f"_{task.hash[:6]}" * (names.count(name) > 1): task for name, task in zip(names, tasks, strict=True)}


@commands.command()
@with_groups
def export(
    output: Annotated[Path, typer.Option("--output", "-o", metavar="DIR", help="The folder to write.")],
    settings: Judging,
    task: Annotated[str | None, typer.Argument(metavar="[TASK]")] = None,
    everything: Annotated[bool, typer.Option("--all", help="Every stored task, each in a folder of its own.")] = False,
    attempt_id: Annotated[int | None, typer.Option("--attempt", metavar="ID", help="In place of the best.")] = None,
    form: Annotated[
        Literal["package", "kernelbench"], typer.Option("--format", help="kernelbench is one bare file.")
    ] = "package",
    force: Annotated[bool, typer.Option("--force", help="Write into a folder that is not empty.")] = False,
    as_json: Json = False,
) -> None:
    """Certify a task's best kernel, and write it as a guarded package that needs only torch."""
    from warpsmith.cli import wiring
    from warpsmith.db.store import Store
    from warpsmith.export.exporter import Export, Exporter, NothingToExport
    from warpsmith.export.folder import check_destination, write_files
    from warpsmith.report import terminal

    store, bare, code = Store(settings.db, create=False), form == "kernelbench", 0
    if everything and attempt_id is not None:
        raise SetupError("--attempt belongs to one task, so it does not go with --all")
    tasks = _wanted(store, task, everything=everything)
    check_destination(output, force=force)
    picked = None if attempt_id is None else store.attempt(attempt_id)
    if picked and picked.task_hash not in [found.hash for found in tasks.values()]:
        raise SetupError(f"attempt {picked.id} is for another task, or another version of it: {picked.task}")
    with wiring.workshop(settings, store, wiring.kind_of(picked) if picked else None) as shop:
        exporter = Exporter(shop.sandbox, store, shop.progress, partial(settings.rules, shop.kind), bare)

        def make(module: str) -> Export | Exception:
            try:
                return exporter.export(tasks[module], module, picked)
            except (NothingToExport, InfraError) as reason:
                return reason
            finally:
                shop.progress.doing(tasks[module], None)

        wiring.prepare(shop, len(tasks))
        for module, made in zip(tasks, wiring.side_by_side(make, tasks, shop.sandbox.backend.width), strict=True):
            if isinstance(made, Exception):
                shop.progress.notice(tasks[module], str(made))
                code = max(code, 2 if isinstance(made, InfraError) else 1)
                continue
            folder = output / module if everything and not bare else output
            write_files(folder, made.files)
            with shop.progress.paused():
                terminal.show_export(made.attempt, folder, module, as_json=as_json)
    raise typer.Exit(code)


@commands.command()
def report(
    output: Annotated[Path, typer.Option("--output", "-o", metavar="FILE", help="The page to write.")],
    db: Db = DEFAULT_DB,
) -> None:
    """Write everything stored as one self-contained HTML page."""
    from warpsmith.db.store import Store
    from warpsmith.report.page import write_page

    count = write_page(Store(db, create=False), output)
    typer.echo(f"Wrote {count} task{'s' * (count != 1)} to {output}.", err=True)
