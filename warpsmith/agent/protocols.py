"""What the loop knows of a store, and of whoever watches it."""

from collections.abc import Iterator, Sequence
from typing import Protocol

from warpsmith.records import Attempt, Certificate, Clock, Draft, Rules, Task, Verdict
from warpsmith.summary import Summary


class Store(Protocol):
    def add(self, task: Task, drafts: Sequence[Draft]) -> list[Attempt]: ...

    def set_verdict(self, attempt: Attempt, verdict: Verdict) -> Attempt: ...

    def set_certificate(self, attempt: Attempt, certificate: Certificate) -> Attempt: ...

    def stop_run(self, run_id: int, reason: str | None) -> None: ...

    def attempt(self, attempt_id: int) -> Attempt: ...

    def summaries(self, *, task_hash: str | None = None, run_id: int | None = None) -> Iterator[Summary]: ...

    def best(self, clock: Clock, *, run_id: int | None = None) -> Attempt | None: ...

    def winner(self, task: Task, rules: Rules, device: str) -> Attempt | None: ...


class Observer(Protocol):
    def doing(self, task: Task, text: str | None) -> None:
        """What is going on for this task now; None when it is done."""

    def notice(self, task: Task | None, text: str) -> None:
        """Something that the user should read."""

    def judged(self, attempt: Attempt) -> None:
        """An attempt has its verdict."""
