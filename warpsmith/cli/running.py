"""Commands that run the agent loop."""

from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from warpsmith.cli.settings import Json, Judging, setting, with_groups
from warpsmith.errors import SetupError

if TYPE_CHECKING:
    from warpsmith.agent.model import Model

commands = typer.Typer()
DEMO_TASK = "edge_dot"


@dataclass(frozen=True)
class Prompting:
    """What decides the next prompt."""

    context_tokens: Annotated[int, setting("context-tokens", "The model's context window.", min=1000)] = 100_000
    repairs: Annotated[int, setting("repairs", "Tries in a row at mending a failed kernel.", min=0)] = 2


@dataclass(frozen=True)
class Asking(Prompting):
    model: Annotated[str | None, setting("model", "The model's name at the endpoint, or `recorded[:FOLDER]`.")] = None
    base_url: Annotated[str | None, setting("base-url", "An OpenAI-compatible endpoint.", metavar="URL")] = None
    turns: Annotated[int, setting("turns", "Budget: turns for each task.", min=1)] = 8
    max_tokens: Annotated[int | None, setting("max-tokens", "Budget: tokens for each task.", min=1)] = None
    max_dollars: Annotated[float | None, setting("max-dollars", "Budget: dollars for each task.", min=0)] = None
    max_seconds: Annotated[float | None, setting("max-seconds", "Budget: seconds for each task.", min=0.001)] = None
    temperature: Annotated[float | None, setting("temperature", "Sent only if given.", min=0)] = None
    reasoning_effort: Annotated[str | None, setting("reasoning-effort", "Sent only if given.")] = None
    max_reply_tokens: Annotated[int | None, setting("max-reply-tokens", "Limit for one reply.", min=1)] = None
    samples: Annotated[int, setting("samples", "Replies in each turn, asked for at once.", min=1, max=256)] = 1
    beam: Annotated[int, setting("beam", "How many of the best kernels are refined.", min=1)] = 2
    patience: Annotated[
        int, setting("patience", "Stop after so many turns with no gain; 0 never stops early.", min=0)
    ] = 4
    variants: Annotated[int, setting("variants", "Most tuned variants of one kernel.", min=0, max=256)] = 16
    fresh: Annotated[bool, setting("fresh", "Do not start from the best stored kernel.")] = False
    tools: Annotated[bool, setting("tools", "Let the model call the judge's tools natively.")] = False
    api: Annotated[
        Literal["chat", "responses"] | None, setting("api", "[default: responses for OpenAI with --tools, else chat]")
    ] = None
    jobs: Annotated[int, setting("jobs", "Tasks at once.", min=1)] = 16
    certify: Annotated[bool, setting("certify", "Certify each winner.", flag="--certify/--no-certify")] = True

    def open_model(self) -> "Model":
        from warpsmith.agent.recorded import PREFIX, RecordedModel

        if not self.model:
            raise SetupError("name a model with --model, WARPSMITH_MODEL or `model` in warpsmith.toml")
        if self.model.partition(":")[0] == PREFIX:
            return RecordedModel(self.model)
        from warpsmith.agent import prices
        from warpsmith.agent.chat import ChatModel
        from warpsmith.agent.endpoint import Endpoint, Sampling
        from warpsmith.agent.responses import ResponsesModel
        from warpsmith.records import Usage

        endpoint = Endpoint(self.base_url)
        if self.max_dollars is not None and prices.dollars(Usage(), self.model, endpoint.url) is None:
            raise SetupError(
                f"the price of {self.model} is not known, so --max-dollars cannot be kept; use --max-tokens"
            )
        api = self.api or ("responses" if self.tools and endpoint.is_openai else "chat")
        kind = ResponsesModel if api == "responses" else ChatModel
        return kind(self.model, endpoint, Sampling(self.temperature, self.max_reply_tokens, self.reasoning_effort))


def _run(references: list[str], asking: Asking, settings: Judging, *, resume: bool, as_json: bool) -> None:
    from warpsmith.agent.budget import Budget
    from warpsmith.agent.loop import Loop, Plan, Result
    from warpsmith.agent.model import ModelError
    from warpsmith.agent.search import Beam
    from warpsmith.agent.tool_use import ToolUser
    from warpsmith.cli import wiring
    from warpsmith.records import Task
    from warpsmith.report import terminal
    from warpsmith.tasks.resolve import resolve

    tasks, model, code = resolve(references), asking.open_model(), 0
    with wiring.workshop(settings) as shop:
        budget = Budget(asking.turns, asking.max_tokens, asking.max_dollars, asking.max_seconds)
        rules = settings.rules(shop.kind)
        beam = Beam(asking.samples, asking.beam, asking.repairs, asking.patience, rules.clock)
        plan = Plan(rules, budget, asking.context_tokens, asking.certify, beam, asking.variants, not asking.fresh)
        # Attempts compare only under one language, precision and device, so a run resumes only under its own.
        terms = {
            "language": plan.rules.language,
            "precision": plan.rules.precision,
            "device": shop.sandbox.backend.device,
            "tools": asking.tools,
            "api": asking.api,
        }
        config = {**asdict(asking), **plan.rules.model_dump(), **terms, "base_url": getattr(model, "url", None)}
        toolbox = wiring.toolbox(shop, rules, model.name) if asking.tools else None
        wiring.prepare(shop, min(len(tasks), asking.jobs))

        def work(task: Task) -> Result:
            earlier = shop.store.runs(task_hash=task.hash, model=model.name) if resume else []
            earlier = [run for run in earlier if terms.items() <= run.config.items()]
            run = earlier[-1] if earlier else shop.store.start_run(task, model.name, config)
            asked = ToolUser(model, toolbox, shop.store, run.id) if toolbox else model
            return Loop(run, plan, asked, shop.sandbox, shop.store, shop.progress).run()

        try:
            for result in wiring.side_by_side(work, tasks, asking.jobs):
                if result.error:
                    shop.progress.notice(result.run.task, f"error: {result.stop_reason}")
                with shop.progress.paused():
                    terminal.show_result(result, as_json=as_json)
                code = max(code, 2 if result.error else int(result.best is None))
        except ModelError as error:
            raise SetupError(f"{error}\nEvery reply so far is stored; add --resume to go on.") from None
        except KeyboardInterrupt:
            shop.progress.notice(None, "Interrupted. Every reply so far is stored; add --resume to go on.")
            code = 130
            shop.progress.silence()
    raise typer.Exit(code)


@commands.command()
@with_groups
def run(
    tasks: Annotated[list[str], typer.Argument(metavar="TASK...", help="Built-in names, files, folders or globs.")],
    asking: Asking,
    settings: Judging,
    resume: Annotated[bool, typer.Option("--resume", help="Go on with each task's last run of this model.")] = False,
    as_json: Json = False,
) -> None:
    """Have a model write and refine a kernel for each task.

    The API key is read from WARPSMITH_API_KEY or OPENAI_API_KEY.
    """
    _run(tasks, asking, settings, resume=resume, as_json=as_json)


@commands.command()
@with_groups
def demo(settings: Judging, as_json: Json = False) -> None:
    """See the loop work, with recorded replies and no API key."""
    typer.echo(
        "The replies in this demo are recorded and model-written: no model is called.\n"
        "Everything else is live: each one is built, checked and timed on this machine now.",
        err=True,
    )
    _run(
        [DEMO_TASK],
        Asking(model="recorded", certify=False, patience=0, fresh=True),
        settings,
        resume=False,
        as_json=as_json,
    )


@commands.command()
@with_groups
def prompt(
    task: Annotated[str, typer.Argument(metavar="TASK", help="A built-in name or a file.")],
    prompting: Prompting,
    settings: Judging,
    as_json: Json = False,
) -> None:
    """Print what a model would be sent next, given the task's stored attempts.

    With `eval` for the replies, this drives the loop by hand.
    """
    import json

    from warpsmith.agent.conversation import Conversation
    from warpsmith.agent.search import Beam, recent
    from warpsmith.cli import wiring
    from warpsmith.db.store import Store
    from warpsmith.tasks.resolve import resolve_one
    from warpsmith.text import printable

    found = resolve_one(task)
    with wiring.workshop(settings, Store(settings.db, create=False)) as shop:
        rules, store, device = settings.rules(shop.kind), shop.store, shop.sandbox.backend.device
        wiring.prepare(shop, 1)
        report = shop.sandbox.describe(found, rules)
        if report.refusal:
            raise SetupError(f"{report.refusal.status}: {report.refusal.message}")
        best = store.winner(found, rules, device)
        attempts = recent(store.summaries(task_hash=found.hash, device=device), best)
        (parent,) = Beam(repairs=prompting.repairs, clock=rules.clock).parents(attempts, 1)
        conversation = Conversation(found, report, rules, store.attempt, prompting.context_tokens)
        messages = conversation.messages(parent, best, attempts)
    if as_json:
        print(json.dumps({"task": found.name, "messages": [message.model_dump() for message in messages]}))
    else:
        print(printable("\n\n".join(f"--- {message.role} ---\n{message.content}" for message in messages)))


@commands.command()
@with_groups
def mcp(settings: Judging) -> None:
    """Serve the judge's tools to your own coding agent, over stdio."""
    from warpsmith.agent.mcp_server import serve
    from warpsmith.cli import wiring

    with wiring.workshop(settings) as shop:
        serve(wiring.toolbox(shop, settings.rules(shop.kind), origin="mcp"))
