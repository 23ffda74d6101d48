"""When a run has spent enough. Budgets are for one task, and are checked before each call of the model."""

from collections.abc import Iterable
from dataclasses import dataclass

from warpsmith.summary import Summary


@dataclass(frozen=True)
class Spent:
    replies: int = 0
    tokens: int = 0
    dollars: float = 0.0
    seconds: float = 0.0
    unpriced: bool = False

    @property
    def known_dollars(self) -> float | None:
        return None if self.unpriced else round(self.dollars, 6)

    @classmethod
    def on(cls, attempts: Iterable[Summary]) -> "Spent":
        replies, tokens, dollars, seconds, unpriced = 0, 0, 0.0, 0.0, False
        for attempt in attempts:
            replies += attempt["tokens"] is not None
            tokens += attempt["tokens"] or 0
            dollars += attempt["dollars"] or 0
            seconds += attempt["seconds"]
            unpriced |= attempt["tokens"] is not None and attempt["dollars"] is None
        return cls(replies, tokens, dollars, seconds, unpriced)


@dataclass(frozen=True)
class Budget:
    turns: int = 8
    tokens: int | None = None
    dollars: float | None = None
    seconds: float | None = None

    def exhausted(self, turns: int, spent: Spent, seconds: float) -> str | None:
        limits = (
            ("turn", turns, self.turns),
            ("token", spent.tokens, self.tokens),
            ("dollar", spent.dollars, self.dollars),
            ("time", seconds, self.seconds),
        )
        return next(
            (f"the {name} budget is spent" for name, used, limit in limits if limit is not None and used >= limit), None
        )
