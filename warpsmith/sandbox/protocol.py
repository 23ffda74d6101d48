"""What the rest of Warpsmith knows of a sandbox."""

from typing import Protocol

from warpsmith.records import Certificate, Rules, Task, TaskReport, Verdict


class Sandbox(Protocol):
    """Any thread may call these at any time. A candidate's or a task's failure is a result, never an exception."""

    def describe(self, task: Task, rules: Rules, *, with_baselines: bool = True) -> TaskReport: ...

    def evaluate(self, task: Task, source: str, rules: Rules) -> Verdict: ...

    def certify(self, task: Task, source: str, rules: Rules) -> Certificate: ...
