"""Commands that write files for others."""

from pathlib import Path
from typing import Annotated

import typer

from warpsmith.cli.settings import DEFAULT_DB, Db, Json, Judging, with_groups
from warpsmith.errors import SetupError

commands = typer.Typer()


@commands.command()
@with_groups
def export(
    task: Annotated[str, typer.Argument(metavar="TASK")],
    output: Annotated[Path, typer.Option("--output", "-o", metavar="DIR", help="The folder to write.")],
    settings: Judging,
    attempt_id: Annotated[int | None, typer.Option("--attempt", metavar="ID", help="In place of the best.")] = None,
    force: Annotated[bool, typer.Option("--force", help="Write into a folder that is not empty.")] = False,
    as_json: Json = False,
) -> None:
    """Certify a task's best kernel, and write it as a package that does not need Warpsmith."""
    from warpsmith.cli import wiring
    from warpsmith.cli.lookup import stored_tasks
    from warpsmith.db.store import Store
    from warpsmith.export.choose import NothingToExport, choose
    from warpsmith.export.package import check_destination, write_package
    from warpsmith.report import terminal

    store = Store(settings.db, create=False)
    found, *others = stored_tasks(store, task)
    if others:
        raise SetupError(f"{task} holds {len(others) + 1} tasks, and this command takes one")
    check_destination(output, force=force)
    picked = None if attempt_id is None else store.attempt(attempt_id)
    if picked and picked.task_hash != found.hash:
        raise SetupError(f"attempt {picked.id} is for another task, or another version of it: {picked.task}")
    with wiring.workshop(settings, store, wiring.kind_of(picked) if picked else None) as shop:
        try:
            attempt = choose(
                found, picked, lambda stored: settings.rules(shop.kind, stored), shop.sandbox, store, shop.progress
            )
        except NothingToExport as reason:
            shop.progress.notice(found, str(reason))
            raise typer.Exit(1) from None
    terminal.show_export(attempt, output, write_package(found, attempt, output), as_json=as_json)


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
