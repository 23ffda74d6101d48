"""The messages for the next attempt, built from what is stored and kept inside the context window."""

from collections.abc import Callable

from warpsmith import prompts
from warpsmith.agent.prices import CHARS_PER_TOKEN
from warpsmith.records import Attempt, Message, Reply, Rules, Task, TaskReport

DEFAULT_CONTEXT_TOKENS = 100_000
# Older attempts cost more than they teach.
MAX_HISTORY = 4
# No tokenizer packs this many characters of code into a token, so a server that claims to has cut the prompt.
_CUT_CHARS_PER_TOKEN = 8


def size_of(messages: tuple[Message, ...]) -> int:
    return sum(len(message.content) for message in messages) // CHARS_PER_TOKEN


class Conversation:
    """A quarter of `context_tokens` is left for the reply."""

    def __init__(
        self, task: Task, report: TaskReport, rules: Rules, load: Callable[[int], Attempt], context_tokens: int
    ) -> None:
        self._opening = (
            Message(role="system", content=prompts.system(report, rules)),
            Message(role="user", content=prompts.task(task, report)),
        )
        self._load, self._room = load, context_tokens * 3 // 4

    def _lineage(self, parent: Attempt | None) -> list[Attempt]:
        """The parent and its nearest ancestors, oldest first, without those whose verdict was not their fault."""
        found: list[Attempt] = []
        while parent and len(found) < MAX_HISTORY:
            if parent.verdict and not parent.verdict.status.blameless:
                found.insert(0, parent)
            parent = self._load(parent.parent_id) if parent.parent_id and parent.origin != "replay" else None
        return found

    def _with(self, history: list[Attempt], best: Attempt | None) -> tuple[Message, ...]:
        messages = list(self._opening)
        for attempt in history:
            closing = attempt is history[-1]
            messages.append(Message(role="assistant", content=prompts.answer(attempt)))
            feedback = prompts.feedback(attempt, best if closing else None, closing=closing, shown=history)
            messages.append(Message(role="user", content=feedback))
        return tuple(messages)

    def _choices(self, parent: Attempt | None, best: Attempt | None) -> list[tuple[Message, ...]]:
        """From the fullest to the barest. The best kernel is the last thing to go before the parent itself."""
        history = self._lineage(parent)
        choices = [self._with(history[start:], best) for start in range(len(history))]
        return [*choices, self._with(history[-1:], None), self._opening]

    def messages(self, parent: Attempt | None, best: Attempt | None) -> tuple[Message, ...]:
        return next((choice for choice in self._choices(parent, best) if size_of(choice) <= self._room), self._opening)

    def shrink(self, refused: tuple[Message, ...]) -> bool:
        """Take note that the server found this too long. False if there is nothing left to leave out."""
        self._room = min(self._room, size_of(refused) * 3 // 4)
        return len(refused) > len(self._opening)

    def was_cut(self, sent: tuple[Message, ...], reply: Reply) -> bool:
        """Ollama drops what does not fit and says nothing, but its count of tokens gives it away."""
        seen = reply.usage.input_tokens
        cut = not reply.usage.estimated and 1024 <= seen < size_of(sent) * CHARS_PER_TOKEN / _CUT_CHARS_PER_TOKEN
        if cut:
            self._room = min(self._room, seen)
        return cut
