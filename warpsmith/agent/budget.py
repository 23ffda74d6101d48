"""When a run has spent enough. Budgets are for one task, and are checked before each call of the model."""

from collections.abc import Iterable
from dataclasses import dataclass

from warpsmith.summary import Summary


@dataclass
class Spent:
    """What a run's stored attempts add up to. `unpriced` means that the cost of some reply is unknown."""

    attempts: int = 0
    last_id: int | None = None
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
        spent = cls()
        for attempt in attempts:
            spent.attempts += 1
            spent.last_id = attempt["attempt_id"]
            spent.seconds += attempt["seconds"]
            if attempt["tokens"] is not None:
                spent.replies += 1
                spent.tokens += attempt["tokens"]
                spent.dollars += attempt["dollars"] or 0
                spent.unpriced |= attempt["dollars"] is None
        return spent


@dataclass(frozen=True)
class Budget:
    turns: int = 8
    tokens: int | None = None
    dollars: float | None = None
    seconds: float | None = None

    def exhausted(self, spent: Spent, samples: int, seconds: float) -> str | None:
        limits = (
            ("turn", spent.replies // samples, self.turns),
            ("token", spent.tokens, self.tokens),
            ("dollar", spent.dollars, self.dollars),
            ("time", seconds, self.seconds),
        )
        return next(
            (f"the {name} budget is spent" for name, used, limit in limits if limit is not None and used >= limit), None
        )
