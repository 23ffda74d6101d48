"""Finding the fastest attempt that passes certification, and showing a search those that did not."""

from collections.abc import Callable, Iterable, Iterator

from warpsmith.db.store import Store
from warpsmith.errors import InfraError
from warpsmith.records import Attempt, Rules, Status, Task, VerdictRecord
from warpsmith.records.summary import Summary, summarize
from warpsmith.report.observer import Observer
from warpsmith.sandbox.protocol import Sandbox

MAX_TRIES = 3


def certify(
    attempt: Attempt,
    task: Task,
    rules: Rules,
    sandbox: Sandbox,
    store: Store,
    observer: Observer,
    *,
    retime: bool = True,
) -> Attempt:
    assert attempt.source is not None
    observer.doing(task, f"certifying attempt {attempt.id}: torch's own build, fresh timings, sanitizers")
    certificate = sandbox.certify(task, attempt.source, rules, retime=retime)
    if certificate.verdict.status.blameless:
        raise InfraError(f"attempt {attempt.id} could not be certified: {certificate.verdict.message}")
    attempt = store.set_certificate(attempt, certificate)
    if certificate.failure:
        observer.notice(task, f"attempt {attempt.id} failed certification: {certificate.failure}")
    return attempt


def certified_best(best: Callable[[], Attempt | None], check: Callable[[Attempt], Attempt]) -> Attempt | None:
    """`best` passes over attempts that have failed, so each try moves on to the next fastest."""
    for _ in range(MAX_TRIES):
        attempt = best()
        if attempt is None:
            return None
        attempt = check(attempt)
        if attempt.certificate and not attempt.certificate.failure:
            return attempt
    return None


def as_searched(store: Store, attempt_id: int) -> Attempt:
    """To a search, a kernel that failed certification is one to repair, whatever its verdict said."""
    attempt = store.attempt(attempt_id)
    if not (attempt.verdict and attempt.certificate and attempt.certificate.failure):
        return attempt
    message = f"It passed the first checks, but it failed certification and cannot ship.\n{attempt.certificate.failure}"
    verdict = VerdictRecord(
        status=Status.REJECTED,
        message=message,
        rules=attempt.verdict.rules,
        environment=attempt.verdict.environment,
        seconds=attempt.verdict.seconds,
    )
    return attempt.model_copy(update={"verdict": verdict})


def all_as_searched(store: Store, summaries: Iterable[Summary]) -> Iterator[Summary]:
    for summary in summaries:
        yield summarize(as_searched(store, summary["attempt_id"])) if summary["certified"] is False else summary
