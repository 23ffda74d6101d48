"""A model that plays replies from files: <folder>/<language>/<task>/1.md, 2.md and so on."""

from pathlib import Path

from warpsmith.errors import SetupError
from warpsmith.llm.edits import apply_edit, find_edits
from warpsmith.llm.model import Question, Stop
from warpsmith.llm.replies import extract
from warpsmith.records import Reply, Usage
from warpsmith.text import read_text

PREFIX = "recorded"
SHIPPED = Path(__file__).with_name("recordings")


def last_source(folder: Path) -> str | None:
    """The first candidate of a task's last recorded reply. Edits in it must name the first one of an earlier reply."""
    sources: list[str] = []
    for path in sorted(folder.glob("*.md"), key=lambda path: int(path.stem)):
        text = read_text(path, "reply")
        if edits := find_edits(text).edits:
            version = int(edits[0].version or len(sources))
            sources.append(apply_edit(edits[0], sources[version - 1], f"version {version}"))
        else:
            sources.append(extract(Reply(text=text))[0])
    return sources[-1] if sources else None


class RecordedModel:
    """`name` is "recorded" for the model-written replies that ship with Warpsmith, or "recorded:FOLDER"."""

    def __init__(self, name: str = PREFIX) -> None:
        self.name = name
        self._folder = Path(name.partition(":")[2] or SHIPPED).expanduser()
        if not self._folder.is_dir():
            raise SetupError(f"there is no folder of recorded replies at {self._folder}")

    def ask(self, question: Question) -> Reply:
        path = self._folder / question.language / question.task.name / f"{question.number + 1}.md"
        if not path.exists():
            raise Stop("the recorded replies ran out" if question.number else "no replies are recorded for this task")
        return Reply(text=read_text(path, "reply"), usage=Usage(dollars=0))
