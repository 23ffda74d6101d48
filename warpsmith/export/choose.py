"""Which attempt to export. Nothing ships without a certificate for this device and this torch."""

from collections.abc import Callable

from warpsmith.agent.certify import certified_best, certify
from warpsmith.agent.protocols import Observer, Store
from warpsmith.records import Attempt, Rules, Status, Task
from warpsmith.sandbox.pipeline import Pipeline


class NothingToExport(Exception):
    pass


def choose(
    task: Task,
    picked: Attempt | None,
    rules_for: Callable[[Rules | None], Rules],
    sandbox: Pipeline,
    store: Store,
    observer: Observer,
) -> Attempt:
    """`rules_for` lays the user's settings over an attempt's own rules."""
    backend, wanted = sandbox.backend, rules_for(None)

    def certified(attempt: Attempt) -> Attempt:
        assert attempt.verdict
        rules, held = rules_for(attempt.verdict.rules), attempt.certificate
        if held and not held.failure and held.verdict.rules == rules and held.verdict.environment:
            environment = held.verdict.environment
            if (environment.device, environment.torch.partition("+")[0]) == (backend.device, backend.torch):
                return attempt
        backend.prepare(1, lambda text: observer.notice(None, text))
        return certify(attempt, task, rules, sandbox, store, observer)

    def best() -> Attempt | None:
        return store.best(wanted.clock, task_hash=task.hash, device=backend.device, precision=wanted.precision)

    if picked:
        if not picked.verdict or picked.verdict.status is not Status.CORRECT:
            raise NothingToExport(f"attempt {picked.id} is not correct, so it cannot be exported")
        attempt = certified(picked)
        if attempt.certificate and not attempt.certificate.failure:
            return attempt
    elif winner := certified_best(best, certified):
        return winner
    other = None if picked or best() else store.best(wanted.clock, task_hash=task.hash)
    if other and other.verdict and other.verdict.environment and other.verdict.rules:
        terms = f"on {other.verdict.environment.device} with --precision {other.verdict.rules.precision}"
        raise NothingToExport(
            f"no correct attempt for this device and precision; --attempt {other.id} was correct {terms}"
        )
    raise NothingToExport("no attempt is both correct and certified, so nothing was written")
