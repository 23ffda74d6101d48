"""An attempt as one flat JSON object: what `--json` prints, and what listing and search work with."""

from typing import Any, TypedDict

from warpsmith.diagnosis import nearness
from warpsmith.records import Attempt, Status, Verdict
from warpsmith.text import digest

NOT_JUDGED = "it was interrupted before its verdict; `run --resume` or `replay` judges it"


class Figures(TypedDict):
    speedup: float | None
    speedup_vs: dict[str, float] | None
    latency_us: float | None
    device_us: float | None
    baseline: str | None
    outcome: str | None


class Summary(Figures):
    attempt_id: int
    task: str
    run_id: int | None
    parent_id: int | None
    origin: str
    candidate: str | None
    status: str
    message: str
    build: dict[str, Any] | None
    own_share: float | None
    floor_share: float | None
    certified: bool | None
    tokens: int | None
    dollars: float | None
    seconds: float


def _rounded(value: float) -> float:
    return float(f"{value:.6g}")


def figures(verdict: Verdict) -> Figures:
    timing, speedup = verdict.timing, verdict.speedup()
    return {
        "speedup": speedup and _rounded(speedup),
        "speedup_vs": {name: _rounded(ratio) for name, ratio in verdict.speedups().items()} if timing else None,
        "latency_us": _rounded(timing.latency.median) if timing else None,
        "device_us": _rounded(timing.device.median) if timing else None,
        "baseline": verdict.rival(),
        "outcome": verdict.outcome(),
    }


def summarize(attempt: Attempt, *, as_certified: bool = False) -> Summary:
    """With `as_certified`, the figures are the certificate's if there is one: fresh, and not the best of many."""
    verdict = attempt.verdict or Verdict(status=Status.INFRA_ERROR, message=NOT_JUDGED)
    reply, certificate, share = attempt.reply, attempt.certificate, verdict.own_share
    certified = certificate.failure is None if certificate else None
    return {
        "attempt_id": attempt.id,
        "task": attempt.task,
        "status": verdict.status.value,
        "message": verdict.message,
        **figures(certificate.verdict if certificate and certified and as_certified else verdict),
        "build": verdict.build.model_dump() if verdict.build else None,
        "own_share": share and round(share, 3),
        "floor_share": (near := nearness(verdict)) and round(near, 3),
        "certified": certified,
        "run_id": attempt.run_id,
        "parent_id": attempt.parent_id,
        "origin": attempt.origin,
        "candidate": None if attempt.source is None else digest(attempt.source),
        "tokens": reply.usage.tokens if reply else None,
        "dollars": reply.usage.dollars if reply else None,
        "seconds": round(verdict.seconds + (reply.seconds if reply else 0), 3),
    }
