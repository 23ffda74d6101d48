"""Judging with no model: new sources, stored attempts again, and tasks by themselves."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from warpsmith.db.store import Store
from warpsmith.errors import SetupError
from warpsmith.records import Attempt, Draft, Rules, Status, Task, TaskReport
from warpsmith.report.drift import Drift
from warpsmith.sandbox.protocol import Sandbox
from warpsmith.workflows.workshop import Workshop, kind_of, side_by_side


@dataclass(frozen=True)
class _Job:
    task: Task
    attempt: Attempt
    rules: Rules


def require_sound_rivals(sandbox: Sandbox, task: Task, rules: Rules) -> None:
    """A verdict would only drop a wrong one, with a note."""
    refusal = sandbox.describe(task, rules).refusal if rules.against else None
    if refusal and refusal.status is Status.INFRA_ERROR:
        raise SetupError(refusal.message)


def _check_named_rivals(shop: Workshop, wanted: Sequence[tuple[Task, Rules]]) -> None:
    """Before anything is stored. A replay goes on without a stored rival that no longer runs."""
    if shop.settings.against:
        shop.prepare(len(wanted))
        for task, rules in dict.fromkeys(wanted):
            require_sound_rivals(shop.sandbox, task, rules)


def _judge_all(shop: Workshop, jobs: Sequence[_Job]) -> Iterator[Attempt]:
    def judge(job: _Job) -> Attempt:
        if job.attempt.source is None:
            return job.attempt
        shop.progress.doing(job.task, f"judging attempt {job.attempt.id}")
        return shop.store.set_verdict(job.attempt, shop.sandbox.evaluate(job.task, job.attempt.source, job.rules))

    shop.prepare(len(jobs))
    return side_by_side(judge, jobs, shop.sandbox.width)


def evaluate(shop: Workshop, task: Task, drafts: Sequence[Draft]) -> Iterator[Attempt]:
    """Store the drafts, and judge them."""
    rules = shop.rules()
    _check_named_rivals(shop, [(task, rules)] * len(drafts))
    return _judge_all(shop, [_Job(task, attempt, rules) for attempt in shop.store.add(task, drafts)])


def probe(shop: Workshop, tasks: Sequence[Task]) -> Iterator[TaskReport]:
    rules = shop.rules()
    shop.prepare(len(tasks))
    return side_by_side(
        lambda task: shop.sandbox.describe(task, rules, with_baselines=False), tasks, shop.sandbox.width
    )


def attempts_of_run(store: Store, run_id: int) -> list[Attempt]:
    if not store.runs(run_id=run_id):
        raise SetupError(f"there is no run {run_id} in {store.name}")
    attempts = [store.attempt(row["attempt_id"]) for row in store.summaries(run_id=run_id)]
    if not attempts:
        raise SetupError(f"run {run_id} has no attempts")
    return attempts


def replay(shop: Workshop, originals: Sequence[Attempt]) -> Iterator[Attempt]:
    """Each result is a new attempt, judged under the original's rules where the settings name no others."""
    wanted = [(shop.store.task_of(x), shop.rules(x.verdict.rules if x.verdict else None)) for x in originals]
    _check_named_rivals(shop, wanted)
    jobs = []
    for original, (task, rules) in zip(originals, wanted, strict=True):
        kept_verdict = original.verdict if original.source is None else None
        draft = Draft(origin="replay", parent_id=original.id, source=original.source, verdict=kept_verdict)
        (attempt,) = shop.store.add(task, [draft])
        jobs.append(_Job(task, attempt, rules))
    return _judge_all(shop, jobs)


def check_winners(shop: Workshop, *, may_be_none: bool = False) -> Iterator[Drift]:
    """Judge each task's stored winner again, and store nothing."""
    rules, store, sandbox = shop.rules(), shop.store, shop.sandbox

    def winner_of(task: Task) -> Attempt | None:
        found = store.winner(task, rules, sandbox.device) or store.winner(task, rules, None)
        return found if found and kind_of(found) == sandbox.kind else None

    def judge(winner: Attempt) -> Drift:
        assert winner.verdict and winner.source
        today = sandbox.evaluate(store.task_of(winner), winner.source, shop.rules(winner.verdict.rules))
        return Drift(winner, winner.verdict, today)

    winners = [winner for task in store.tasks() if (winner := winner_of(task))]
    if not winners and may_be_none:
        return iter(())
    if not winners:
        raise SetupError(f"{store.name} has no correct attempt for --device {sandbox.kind} under these rules")
    shop.prepare(len(winners))
    return side_by_side(judge, winners, sandbox.width)
