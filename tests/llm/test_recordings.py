"""The model-written replies that ship."""

import pytest

from warpsmith.llm.recorded import SHIPPED, last_source
from warpsmith.records import Status
from warpsmith.sandbox.compiling import build_one
from warpsmith.tasks.resolve import resolve_one


def winner(name):
    return last_source(SHIPPED / "cuda" / name)


def test_a_reply_that_is_an_edit_is_applied_to_the_file_that_it_names():
    source = winner("residual_rmsnorm_train")
    assert "class ModelNew" in source and "bar.sync" not in source


@pytest.mark.nvcc
@pytest.mark.parametrize("name", sorted(path.name for path in (SHIPPED / "cuda").iterdir()))
def test_each_takes_the_fast_path(compiler, name):
    (extension,) = build_one(compiler, winner(name), "sm_90").extensions
    assert extension.binding == "light" and extension.kernels


@pytest.mark.gpu
@pytest.mark.parametrize("nodes", [3, 4000])
def test_the_segment_softmax_is_right_on_longer_segments_than_its_task_draws(sandbox, rules, nodes):
    task = resolve_one("segment_softmax")
    task = task.model_copy(update={"source": task.source.replace("nodes = 65536", f"nodes = {nodes}")})
    verdict = sandbox.evaluate(task, winner("segment_softmax"), rules)
    assert verdict.status is Status.CORRECT, verdict.message
