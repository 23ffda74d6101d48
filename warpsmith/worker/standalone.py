"""A few calls of a candidate in a process of its own, for tools that must launch what they inspect."""

import contextlib
import pickle
import sys
from collections.abc import Sequence
from pathlib import Path

import torch

from warpsmith.tasks import loading
from warpsmith.worker.commands import Calls, Place
from warpsmith.worker.harness import Harness, load_harness
from warpsmith.worker.subject import Loaded, enter

FINISHED = "warpsmith: the call returned"
NO_MEMORY = "warpsmith: out of memory"


def make_calls(workloads: Sequence[Calls], place: Place, harness: Harness) -> None:
    """All are of one candidate, whose source is run once."""
    loaded = Loaded(workloads[0].subject, place, harness, announce=lambda spec: None)
    loaded.run_source(in_phase=contextlib.nullcontext)
    for calls in workloads:
        if calls is not workloads[0]:
            loaded.load_task(calls.subject)
        model, _ = loaded.build(None)
        for point in calls.points or [None]:
            loaded.call(model, point)


def main(job: Path) -> None:
    place, workloads = pickle.loads(job.read_bytes())
    harness = load_harness(place.harness)
    torch.cuda.init()  # the tool connects to its own process now, which confinement would forbid
    torch.cuda.synchronize()
    enter(place)
    make_calls(workloads, place, harness)
    torch.cuda.synchronize()
    print(FINISHED, flush=True)


def control() -> None:
    """With no candidate, to see whether the tool itself works."""
    try:
        torch.ones(1, device="cuda").item()
    except Exception as error:
        if not loading.is_out_of_memory(error):
            raise
        print(NO_MEMORY, flush=True)
    else:
        print(FINISHED, flush=True)


if __name__ == "__main__":
    if len(sys.argv) > 1:
        main(Path(sys.argv[1]))
    else:
        control()
