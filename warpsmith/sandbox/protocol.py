"""What the rest of Warpsmith knows of a sandbox."""

from collections.abc import Callable
from typing import Protocol

from warpsmith.compiler.sass import Listing
from warpsmith.records import Certificate, Inspection, Rules, Task, TaskReport, VerdictRecord
from warpsmith.sandbox.compiling import BuildReport


class Sandbox(Protocol):
    """Any thread may call these at any time. A candidate's or a task's failure is a result, never an exception."""

    kind: str  # "cuda" or "cpu"
    device: str  # the name of the model of device that times
    torch: str  # the version there
    width: int  # how many candidates at once keep it busy

    def prepare(self, jobs: int, say: Callable[[str], None]) -> None:
        """Do the one-time work for about this many jobs now, not when each part is first needed."""

    def describe(
        self, task: Task, rules: Rules, *, with_baselines: bool = True, for_export: bool = False
    ) -> TaskReport:
        """Probe a task, and time its baselines."""

    def evaluate(self, task: Task, source: str, rules: Rules) -> VerdictRecord:
        """Build, check and time a candidate."""

    def certify(
        self, task: Task, source: str, rules: Rules, *, bundle: str | None = None, retime: bool = True
    ) -> Certificate:
        """Judge the source as it will ship, sanitizers included.

        A `bundle`, which is that source inside its package, is run in its place. Without `retime`, the baselines
        are those of a verdict: they are not timed again beside it, and max-autotune is not added.
        """

    def test_package(self, task: Task, source: str, bundle: str, rules: Rules, *, only: str = "") -> Inspection:
        """Run a package's own tests, or `only` one, and return its binaries."""

    def profile(self, task: Task, source: str, rules: Rules) -> dict[str, Inspection]:
        """Read the hardware counters, for each workload."""

    def locate(self, task: Task, source: str, rules: Rules) -> str:
        """The line at which a kernel faults on the GPU, by a further run under the sanitizer. Empty if not found."""

    def compile(self, source: str) -> BuildReport:
        """Build a candidate, and run nothing."""

    def disassemble(self, source: str) -> list[Listing]:
        """The machine code of a candidate's kernels."""

    def close(self) -> None: ...
