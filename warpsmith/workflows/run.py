"""Running the agent loop on tasks."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from functools import partial
from typing import Any

from warpsmith.agent.budget import Budget
from warpsmith.agent.certify import all_as_searched, as_searched
from warpsmith.agent.conversation import Conversation
from warpsmith.agent.loop import Loop, Plan
from warpsmith.agent.search import Beam, recent
from warpsmith.agent.tool_use import ToolUser
from warpsmith.db.claims import Claims
from warpsmith.errors import SetupError
from warpsmith.llm import prices
from warpsmith.llm.batch import BatchModel
from warpsmith.llm.model import Model, ModelError
from warpsmith.llm.recorded import PREFIX, RecordedModel
from warpsmith.llm.wording import Wording
from warpsmith.records import Message, Rival, Rules, Run, Task, Usage
from warpsmith.records.summary import RunResult, Spent
from warpsmith.workflows.lookup import edit_notes
from warpsmith.workflows.settings import Asking, Prompting
from warpsmith.workflows.tools import Toolbox
from warpsmith.workflows.workshop import Workshop, side_by_side

HOW_TO_RESUME = "Every reply so far is stored; add --resume to go on."


def _require_price(asking: Asking, url: str | None) -> None:
    assert asking.model
    if asking.max_dollars is not None and prices.dollars(Usage(), asking.model, url) is None:
        raise SetupError(
            f"the price of {asking.model} is not known, so --max-dollars cannot be kept; "
            "check the name, or use --max-tokens"
        )


def open_model(asking: Asking) -> Model:
    """Raises SetupError for a key or a model that the endpoint refuses, so call it before anything slow."""
    if not asking.model:
        raise SetupError("name a model with --model, WARPSMITH_MODEL or `model` in warpsmith.toml")
    if asking.model.partition(":")[0] == PREFIX:
        if asking.batch:
            raise SetupError("recorded replies need no --batch; name the model that will answer the requests")
        return RecordedModel(asking.model)
    wording = Wording(asking.model, asking.temperature, asking.max_reply_tokens, asking.reasoning_effort, asking.api)
    if asking.batch:
        if asking.tools:
            raise SetupError("--tools needs an endpoint: with --batch, each call of a tool would take a whole round")
        _require_price(asking, asking.base_url)
        return BatchModel(asking.batch, wording, asking.base_url)
    # The client library takes a second to import, which the other kinds do without.
    from warpsmith.llm.endpoint import Endpoint
    from warpsmith.llm.live import LiveModel

    endpoint = Endpoint(asking.base_url)
    if endpoint.is_openai:
        wording = replace(wording, limit_field="max_completion_tokens", prefers_responses=asking.tools)
    _require_price(asking, endpoint.url)
    model = LiveModel(endpoint, wording)
    model.check()
    return model


def _plan(asking: Asking, rules: Rules) -> Plan:
    return Plan(
        rules=rules,
        budget=Budget(asking.turns, asking.max_tokens, asking.max_dollars, asking.max_seconds),
        context_tokens=asking.context_tokens,
        certify=asking.certify,
        strategy=Beam(asking.samples, asking.beam, asking.repairs, asking.patience, rules.clock),
        variants=asking.variants,
        warm_start=not asking.fresh,
    )


def _terms(shop: Workshop, asking: Asking) -> dict[str, Any]:
    """Attempts compare only under one language, precision and device, so a run resumes only under its own."""
    rules = shop.rules().model_dump(include={"language", "precision", "allow_torch_only"})
    return {**rules, "device": shop.sandbox.device, "tools": asking.tools, "api": asking.api}


def _config(shop: Workshop, model: Model, asking: Asking) -> dict[str, Any]:
    batch = model.folder.identity if isinstance(model, BatchModel) else None
    found = {"torch": shop.sandbox.torch, "base_url": getattr(model, "url", None), "batch": batch}
    return {**asdict(asking), **shop.rules().model_dump(), **_terms(shop, asking), **found}


def _rules_of(run: Run, shop: Workshop) -> Rules:
    """A resumed run keeps its rivals, unless others are named."""
    rules = shop.rules()
    stored = tuple(map(Rival.model_validate, run.config.get("against", ())))
    return rules.model_copy(update={"against": rules.against or stored})


def _to_resume(runs: Sequence[Run], batch: str | None, labels: Sequence[str], *, resume: bool) -> Run | None:
    """A batch folder always goes on with its own run. Labels keep one experiment from going on with another's."""
    own = [run for run in runs if batch and run.config.get("batch") == batch]
    if own or not resume:
        return own[-1] if own else None
    fitting = [run for run in runs if set(labels) <= set(run.labels)] or [run for run in runs if not run.labels]
    return fitting[-1] if fitting else None


def _run_all(
    shop: Workshop,
    tasks: Sequence[Task],
    model: Model,
    asking: Asking,
    resume: bool,
    labels: Sequence[str],
    turns: Mapping[str, int],
) -> Iterator[RunResult]:
    store, terms = shop.store, _terms(shop, asking)
    fatal: list[ModelError] = []

    def run_one(task: Task) -> RunResult | None:
        """After a ModelError no task starts, but those under way still store the replies that are coming."""
        if fatal:
            return None
        own = replace(asking, turns=turns.get(task.hash, asking.turns))
        config = _config(shop, model, own)
        alike = [
            run for run in store.runs(task_hash=task.hash, model=model.name) if terms.items() <= run.config.items()
        ]
        earlier = _to_resume(alike, config["batch"], labels, resume=resume)
        run = earlier or store.start_run(task, model.name, config, labels)
        plan, asked = _plan(own, _rules_of(run, shop)), model
        if asking.tools:
            toolbox = Toolbox(replace(shop, run_rules=plan.rules), model.name, run.id if asking.fresh else None)
            asked = ToolUser(model, toolbox.tools(), store, run.id)
        with claims.claim(run.id) as is_ours:
            if not is_ours:
                reason = f"run {run.id} is still going in another process; wait for it, or stop it first"
                return RunResult(run, None, Spent.on(store.summaries(run_id=run.id)), reason, error=True)
            if earlier:
                store.resume_run(run.id, run.resumed_with(config | plan.rules.model_dump()))
                store.label_runs([run.id], labels)
            try:
                return Loop(run, plan, asked, shop.sandbox, store, shop.progress).run()
            except ModelError as error:
                fatal.append(error)
                return None

    for note in edit_notes(shop.store, tasks).values():
        shop.progress.notice(None, note)
    shop.prepare(min(len(tasks), asking.jobs))
    with contextlib.closing(Claims(shop.settings.db)) as claims:
        yield from filter(None, side_by_side(run_one, tasks, asking.jobs))
    if fatal:
        raise SetupError(f"{fatal[0]}\n{HOW_TO_RESUME}")


def run(
    shop: Workshop,
    tasks: Sequence[Task],
    model: Model,
    asking: Asking,
    *,
    resume: bool = False,
    labels: Sequence[str] = (),
    turns: Mapping[str, int] | None = None,
) -> Iterator[RunResult]:
    """One result for each task, in order. With a batch, the next requests are written before the first is given.

    `turns` gives tasks a budget of their own, by their hashes.
    """
    results = _run_all(shop, tasks, model, asking, resume, labels, turns or {})
    if not isinstance(model, BatchModel):
        yield from results
        return
    while model.folder.notes:
        shop.progress.notice(None, model.folder.notes.pop(0))
    for task in model.changed(tasks, shop.rules().language):
        shop.progress.notice(task, "its text, model or language has changed since the last batch, so it starts afresh")
    try:
        finished = list(results)
    finally:  # a job that is stopped at its time limit still leaves the requests that were ready
        files = tuple(model.write())
    for result in finished:
        yield replace(result, requests=files) if result.waiting else result


def next_prompt(shop: Workshop, task: Task, prompting: Prompting) -> tuple[Message, ...]:
    """What a model would be sent next, given the task's stored attempts."""
    rules, store, device = shop.rules(), shop.store, shop.sandbox.device
    shop.prepare(1)
    report = shop.describe(task, with_baselines=True)
    best = store.winner(task, rules, device)
    attempts = recent(all_as_searched(store, store.summaries(task_hash=task.hash, device=device)), best)
    (parent,) = Beam(repairs=prompting.repairs, clock=rules.clock).parents(attempts, 1)
    conversation = Conversation(task, report, rules, partial(as_searched, store), prompting.context_tokens)
    return conversation.messages(parent, best, attempts)
