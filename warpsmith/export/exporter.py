"""From a task's stored attempts to files that have been certified as they will ship."""

from collections.abc import Callable
from dataclasses import dataclass

from warpsmith.agent.certify import MAX_TRIES, certify
from warpsmith.agent.protocols import Observer
from warpsmith.db.store import Store
from warpsmith.errors import InfraError
from warpsmith.export.package import Package, single_file
from warpsmith.records import Attempt, Certificate, Rules, Status, Task
from warpsmith.sandbox.pipeline import Pipeline
from warpsmith.summary import advice

_OTHER_FORMAT = "`--format kernelbench` writes the bare kernel"


class NothingToExport(Exception):
    pass


@dataclass(frozen=True)
class Export:
    """The attempt's certificate is that of the files."""

    attempt: Attempt
    files: dict[str, bytes]


@dataclass(frozen=True)
class Exporter:
    """`rules_for` lays the user's settings over an attempt's own rules. `bare` leaves the package out."""

    sandbox: Pipeline
    store: Store
    observer: Observer
    rules_for: Callable[[Rules | None], Rules]
    bare: bool = False

    def export(self, task: Task, module: str, picked: Attempt | None = None) -> Export:
        """Unless an attempt is `picked`: the fastest that passes, provided that no baseline beats it."""
        if picked and not (picked.verdict and picked.verdict.status is Status.CORRECT):
            raise NothingToExport(f"attempt {picked.id} is not correct, so it cannot be exported")
        for _ in range(1 if picked else MAX_TRIES):
            attempt = picked or self._best(task)
            assert attempt.verdict
            make = self._bare if self.bare else self._packaged
            if export := make(task, module, attempt, self.rules_for(attempt.verdict.rules)):
                assert export.attempt.certificate
                verdict = export.attempt.certificate.verdict
                if verdict.outcome() == "slower" and not picked:
                    raise NothingToExport(f"{advice(verdict)} Nothing was written; --attempt {attempt.id} writes it.")
                return export
        raise NothingToExport("no attempt is both correct and certified, so nothing was written")

    def _best(self, task: Task) -> Attempt:
        rules = self.rules_for(None)
        if best := self.store.winner(task, rules, self.sandbox.backend.device):
            return best
        other = self.store.best(rules.clock, task_hash=task.hash)
        if other and other.verdict and other.verdict.environment and other.verdict.rules:
            terms = f"on {other.verdict.environment.device} with --precision {other.verdict.rules.precision}"
            raise NothingToExport(
                f"no correct attempt for this device and precision; --attempt {other.id} was correct {terms}"
            )
        raise NothingToExport("no attempt is both correct and certified, so nothing was written")

    def _certified(self, task: Task, attempt: Attempt, rules: Rules) -> Attempt | None:
        """The kernel alone. A certificate for this device and this torch stands."""
        backend, held = self.sandbox.backend, attempt.certificate
        there = held.verdict.environment if held and not held.failure and held.verdict.rules == rules else None
        if not there or (there.device, there.torch.partition("+")[0]) != (backend.device, backend.torch):
            attempt = certify(attempt, task, rules, self.sandbox, self.store, self.observer)
        return attempt if attempt.certificate and not attempt.certificate.failure else None

    def _bare(self, task: Task, module: str, attempt: Attempt, rules: Rules) -> Export | None:
        certified = self._certified(task, attempt, rules)
        if not (certified and certified.certificate):
            return None
        return Export(certified, {f"{module}.py": single_file(task, certified.certificate.source).encode()})

    def _examine(self, package: Package, rules: Rules) -> tuple[Certificate, dict[str, bytes]]:
        task, number = package.task, package.attempt.id
        self.observer.doing(task, f"testing the package of attempt {number}: torch's own build, opcheck, torch.compile")
        tested = self.sandbox.test_package(task, package.source, package.bundle, rules)
        if tested.refusal or any(check.result == "failed" for check in tested.checks):
            assert package.attempt.verdict
            verdict, checks = tested.refusal or package.attempt.verdict, tested.checks
        else:
            self.observer.doing(task, f"certifying the package of attempt {number}: fresh timings, sanitizers")
            judged = self.sandbox.certify(task, package.source, rules, bundle=package.bundle)
            verdict, checks = judged.verdict, judged.checks + tested.checks
        if verdict.status.blameless:
            raise InfraError(f"attempt {number} could not be certified: {verdict.message}")
        return Certificate(source=package.source, verdict=verdict, checks=checks), tested.binaries

    def _packaged(self, task: Task, module: str, attempt: Attempt, rules: Rules) -> Export | None:
        report = self.sandbox.describe(task, rules, with_baselines=False, with_signature=True)
        if report.refusal:
            raise InfraError(f"{report.refusal.status}: {report.refusal.message}")
        for part in report.parts.values():
            if part.signature and part.signature.obstacle:
                raise NothingToExport(f"this task cannot be packaged: {part.signature.obstacle}. {_OTHER_FORMAT}.")
        has_weights = any(part.facts and part.facts.weights for part in report.parts.values())
        for shares_weights in (True, False)[: 1 + has_weights]:  # a kernel that folds weights in place needs copies
            package = Package(task, attempt, report, shares_weights)
            certificate, binaries = self._examine(package, rules)
            if not certificate.failure:
                if not attempt.certificate or attempt.certificate.failure:
                    self.store.set_certificate(attempt, certificate)
                files = package.files(module, certificate, binaries)
                return Export(attempt.model_copy(update={"certificate": certificate}), files)
        if not self._certified(task, attempt, rules):
            return None
        raise NothingToExport(
            f"attempt {attempt.id} is certified, but its package fails on {certificate.failure}\n{_OTHER_FORMAT}."
        )
