"""From a task's stored attempts to files that have been certified as they will ship."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from warpsmith.agent.certify import MAX_TRIES, certify
from warpsmith.compiler.streams import launch_on_current_stream
from warpsmith.db.store import Store
from warpsmith.errors import Error, InfraError, SetupError
from warpsmith.export.folder import write_files
from warpsmith.export.formats import Format
from warpsmith.export.formats.hub import hub_files
from warpsmith.export.formats.submissions import not_from, submission
from warpsmith.export.forms import CannotPackage
from warpsmith.export.package import HANDLINGS, Certified, Package, single_file
from warpsmith.host import cancellation
from warpsmith.judge.requests import SANITIZERS
from warpsmith.records import Attempt, Certificate, Inspection, Rules, Status, Task, TaskReport
from warpsmith.records.summary import advice
from warpsmith.report.observer import Observer
from warpsmith.sandbox.protocol import Sandbox
from warpsmith.tasks.formats import as_candidate
from warpsmith.workflows.workshop import Workshop, side_by_side

_OTHER_FORMAT = "`--format kernelbench` writes the bare kernel"
_STREAMS_ARE_REFUSED = (
    "GPU MODE's leaderboard refuses a file with the word `stream` in it. Its evaluator uses the default stream, "
    "so take the stream out of the launches before you submit"
)


class NothingToExport(Error):
    pass


@dataclass(frozen=True)
class Export:
    """The attempt's certificate is that of the files. `frozen` is theirs with `frozen=True`, if that differs."""

    attempt: Attempt
    files: dict[str, bytes]
    frozen: Certificate | None = None


def _has_weights(report: TaskReport) -> bool:
    return any(part.facts and part.facts.call.weights for part in report.parts.values())


def _blames_the_kernel(packaged: Certificate, package: Package) -> bool:
    """Whether the package cannot be the cause. Certifying the bare kernel to find out might miss a rare wrong answer.

    The sanitizers watch only the kernel's own code. A package can change an answer only by its handling of weights, or
    by rewriting the source.
    """
    is_as_written = package.source == launch_on_current_stream(package.attempt.source or "")
    if packaged.verdict.status is Status.INCORRECT and is_as_written and not _has_weights(package.report):
        return True
    return any(check.name in SANITIZERS and check.result == "failed" for check in packaged.checks)


@dataclass(frozen=True)
class Exporter:
    """`rules_for` lays the user's settings over an attempt's own rules.

    With a `language`, only attempts written in it compete. `retime` is passed on to `Sandbox.certify`.
    """

    sandbox: Sandbox
    store: Store
    observer: Observer
    rules_for: Callable[[Rules | None], Rules]
    form: Format = "package"
    language: str | None = None
    retime: bool = True

    def export(self, task: Task, module: str, picked: Attempt | None = None) -> Export:
        """Unless an attempt is `picked`: the fastest that passes, provided that no baseline beats it."""
        if picked and not (picked.verdict and picked.verdict.status is Status.CORRECT):
            raise NothingToExport(f"attempt {picked.id} is not correct, so it cannot be exported")
        make = {"package": self._packaged, "kernels": self._packaged, "kernelbench": self._bare}.get(self.form)
        if not make:
            if obstacle := not_from(task, self.form):
                raise NothingToExport(obstacle)
            make = self._submitted
        for _ in range(1 if picked else MAX_TRIES):
            attempt = picked or self._best(task)
            assert attempt.verdict
            if export := make(task, module, attempt, self.rules_for(attempt.verdict.rules)):
                assert export.attempt.certificate
                verdict = (export.frozen or export.attempt.certificate).verdict
                if verdict.outcome() == "slower" and not picked:
                    raise NothingToExport(f"{advice(verdict)} Nothing was written; --attempt {attempt.id} writes it.")
                return export
        raise NothingToExport("no attempt is both correct and certified, so nothing was written")

    def _best(self, task: Task) -> Attempt:
        rules = self.rules_for(None)
        if best := self.store.winner(task, rules, self.sandbox.device, language=self.language):
            return best
        other = self.store.best(rules.clock, task_hash=task.hash)
        if other and other.verdict and other.verdict.environment and other.verdict.rules:
            past = other.verdict.rules
            flags = f"--language {past.language} --precision {past.precision}"
            if past.allow_torch_only:
                flags += " --allow-torch-only"
            raise NothingToExport(
                "no correct attempt for this device under these rules; "
                f"--attempt {other.id} was correct on {other.verdict.environment.device} with {flags}"
            )
        raise NothingToExport("no attempt is both correct and certified, so nothing was written")

    def _certified(self, task: Task, attempt: Attempt, rules: Rules) -> Attempt | None:
        """The kernel alone. A certificate for this device and this torch stands."""
        held = attempt.certificate
        there = held.verdict.environment if held and not held.failure and held.verdict.rules == rules else None
        if not there or (there.device, there.torch.partition("+")[0]) != (self.sandbox.device, self.sandbox.torch):
            attempt = certify(attempt, task, rules, self.sandbox, self.store, self.observer, retime=self.retime)
        return attempt if attempt.certificate and not attempt.certificate.failure else None

    def _bare(self, task: Task, module: str, attempt: Attempt, rules: Rules) -> Export | None:
        certified = self._certified(task, attempt, rules)
        if not (certified and certified.certificate):
            return None
        return Export(certified, {f"{module}.py": single_file(task, certified.certificate.source).encode()})

    def _submitted(self, task: Task, module: str, attempt: Attempt, rules: Rules) -> Export | None:
        """What is certified is the written file, read back as anybody's solution or submission would be."""
        report = self.sandbox.describe(task, rules, with_baselines=False)
        if report.refusal:
            raise InfraError(f"{report.refusal.status}: {report.refusal.message}")
        assert report.environment
        try:
            written = submission(self.form, task, attempt, report.environment)
        except CannotPackage as obstacle:
            raise NothingToExport(f"attempt {attempt.id} cannot be written in this format: {obstacle}") from None
        self.observer.doing(task, f"certifying attempt {attempt.id} as {written.file}")
        certificate = self.sandbox.certify(task, as_candidate(task, written.text), rules)
        if certificate.verdict.status.blameless:
            raise InfraError(f"attempt {attempt.id} could not be certified: {certificate.verdict.message}")
        if not certificate.failure:
            if self.form == "gpumode" and "stream" in written.text.lower():
                self.observer.notice(task, _STREAMS_ARE_REFUSED)
            shipped = attempt.model_copy(update={"certificate": certificate})
            return Export(shipped, {written.file: written.text.encode()})
        if not self._certified(task, attempt, rules):
            return None
        raise NothingToExport(f"attempt {attempt.id} is certified, but {written.file} fails on {certificate.failure}")

    def _fitted(self, package: Package) -> tuple[Package, Inspection]:
        """The package with the cheapest handling of weights under which its kernel follows their changes."""
        task, number = package.task, package.attempt.id
        if not _has_weights(package.report):
            package.code()  # raises CannotPackage
            return package, Inspection()
        self.observer.doing(task, f"building attempt {number}, and finding out what it keeps of its weights")
        for handling in HANDLINGS:
            package = replace(package, handling=handling)
            tested = self.sandbox.test_package(
                task, package.source, package.bundle(), package.rules, only="new_weights"
            )
            if tested.refusal or not any(check.result == "failed" for check in tested.checks):
                break
        return package, tested

    def _examine(self, package: Package, fitted: Inspection) -> Certified:
        task, source, rules, bare = package.task, package.source, package.rules, package.attempt.verdict
        assert bare
        if fitted.refusal or any(check.result == "failed" for check in fitted.checks):
            return Certified(Certificate(source=source, verdict=fitted.refusal or bare, checks=fitted.checks), {})
        self.observer.doing(task, f"certifying the package of attempt {package.attempt.id}: tests, timings, sanitizers")
        certify_bundle = partial(self.sandbox.certify, task, source, rules, retime=self.retime)
        with cancellation.thread_pool() as threads:
            testing = threads.submit(self.sandbox.test_package, task, source, package.bundle(), rules)
            judged, tested = certify_bundle(bundle=package.bundle()), testing.result()
        certificate = Certificate(
            source=source, verdict=tested.refusal or judged.verdict, checks=judged.checks + tested.checks
        )
        if certificate.failure or not (tested.pins or package.handling.keeps != "nothing"):
            return Certified(certificate, tested.binaries)
        frozen = certify_bundle(bundle=package.bundle(frozen=True))
        return Certified(certificate, tested.binaries, frozen)

    def _packaged(self, task: Task, module: str, attempt: Attempt, rules: Rules) -> Export | None:
        report = self.sandbox.describe(task, rules, with_baselines=False, for_export=True)
        if report.refusal:
            raise InfraError(f"{report.refusal.status}: {report.refusal.message}")
        try:
            package, fitted = self._fitted(Package(task, attempt, report, rules))
        except CannotPackage as obstacle:
            raise NothingToExport(f"this task cannot be packaged: {obstacle}. {_OTHER_FORMAT}.") from None
        certified = self._examine(package, fitted)
        for certificate in filter(None, (certified.certificate, certified.frozen)):
            if certificate.verdict.status.blameless:
                raise InfraError(f"attempt {attempt.id} could not be certified: {certificate.verdict.message}")
        if not certified.failure:
            if not attempt.certificate or attempt.certificate.failure:
                self.store.set_certificate(attempt, certified.frozen or certified.certificate)
            shipped = attempt.model_copy(update={"certificate": certified.certificate})
            files = package.files(module, certified)
            if self.form == "kernels":
                files = hub_files(package, module, files)
            return Export(shipped, files, certified.frozen)
        self.observer.notice(task, f"the package of attempt {attempt.id} fails on {certified.failure}")
        if _blames_the_kernel(certified.certificate, package):
            self.store.set_certificate(attempt, certified.certificate)
            return None
        if not self._certified(task, attempt, rules):
            return None
        raise NothingToExport(
            f"attempt {attempt.id} is certified, but its package fails on {certified.failure}\n{_OTHER_FORMAT}."
        )


@dataclass(frozen=True)
class Written:
    attempt: Attempt
    folder: Path
    frozen: Certificate | None = None


def picked_attempt(store: Store, attempt_id: int, tasks: Iterable[Task]) -> Attempt:
    attempt = store.attempt(attempt_id)
    if attempt.task_hash not in [task.hash for task in tasks]:
        raise SetupError(f"attempt {attempt.id} is for another task, or another version of it: {attempt.task}")
    return attempt


def export_all(
    shop: Workshop,
    tasks: Mapping[str, Task],
    output: Path,
    picked: Attempt | None = None,
    *,
    form: Format = "package",
    subfolders: bool = False,
) -> Iterator[Written | NothingToExport | InfraError]:
    """For each task in order, what was written or why nothing was."""
    exporter = Exporter(shop.sandbox, shop.store, shop.progress, shop.rules, form, shop.settings.language)

    def export_one(module: str) -> Written | NothingToExport | InfraError:
        try:
            export = exporter.export(tasks[module], module, picked)
        except (NothingToExport, InfraError) as reason:
            return reason
        finally:
            shop.progress.doing(tasks[module], None)
        folder = output / module if subfolders else output
        write_files(folder, export.files)
        return Written(export.attempt, folder, export.frozen)

    shop.prepare(len(tasks))
    return side_by_side(export_one, tasks, shop.sandbox.width)
