"""Runs whose model is asked through files. Each call of `go` is one command."""

import codecs
import contextlib
import json
import re
import shutil

import pytest
from fakes import FakeSandbox, Listener, kernel
from samples import SQUARE, fenced
from server import batch_result

from warpsmith.db.store import Store
from warpsmith.errors import SetupError
from warpsmith.llm import batch_folder
from warpsmith.records import Task
from warpsmith.workflows.run import open_model, run
from warpsmith.workflows.settings import Asking, Judging
from warpsmith.workflows.workshop import Workshop

TASKS = [Task(name=name, source=f"{SQUARE.source}# {name}\n") for name in ("a", "b", "c", "d")]


class Desk:
    def __init__(self, root):
        self.folder, self.db, self.listener = root / "files", str(root / "attempts.db"), Listener()

    def go(self, tasks=TASKS[:1], **settings):
        asking = Asking(**{"model": "gpt-4o", "batch": self.folder, "turns": 2, **settings})
        with contextlib.closing(Store(self.db)) as store:
            shop = Workshop(Judging(db=self.db), store, FakeSandbox(), self.listener)
            results = list(run(shop, tasks, open_model(asking), asking))
            self.attempts = [store.attempt(row["attempt_id"]) for row in store.summaries()]
        return results

    def requests(self, number):
        return [json.loads(line) for line in (self.folder / f"requests-00{number}.jsonl").read_text().splitlines()]

    def save(self, name, *lines):
        (self.folder / name).write_text("".join(json.dumps(line) + "\n" for line in lines))


@pytest.fixture
def desk(tmp_path):
    return Desk(tmp_path)


def answer(request, behaviour):
    return batch_result(request, fenced(kernel(behaviour)))


def refused(request, message, status=400):
    response = {"status_code": status, "body": {"error": {"message": message}}}
    return {"custom_id": request["custom_id"], "response": response, "error": None}


def expired(request):
    return {"custom_id": request["custom_id"], "response": None, "error": {"code": "batch_expired", "message": "Late."}}


def refused_by_vllm(request, message):
    response = {"status_code": 400, "request_id": "vllm-batch-1", "body": None}
    error = {"error": {"message": message, "type": "BadRequestError", "code": 400}}
    return {"id": "vllm-1", "custom_id": request["custom_id"], "response": response, "error": error}


def tasks_of(requests):
    return [request["custom_id"][0] for request in requests]


def test_a_request_is_what_a_batch_api_takes(desk):
    (result,) = desk.go([Task(name="向量 " * 30, source=SQUARE.source)], max_reply_tokens=9)
    (request,) = desk.requests(1)
    assert (result.waiting, result.requests) == (True, (desk.folder / "requests-001.jsonl",))
    assert re.fullmatch(r"[A-Za-z0-9_-]{1,64}", request.pop("custom_id"))
    assert request.pop("body").keys() == {"model", "messages", "max_completion_tokens"}
    assert request == {"method": "POST", "url": "/v1/chat/completions"}


def test_running_again_before_the_results_asks_for_nothing_more(desk):
    assert desk.go()[0].requests == desk.go()[0].requests
    assert [path.name for path in desk.folder.glob("*.jsonl")] == ["requests-001.jsonl"]


def test_an_interrupted_command_writes_the_requests_that_were_ready(desk, monkeypatch):
    describe = FakeSandbox.describe

    def until_b(self, task, *args, **kwargs):
        if task.name == "b":
            raise KeyboardInterrupt
        return describe(self, task, *args, **kwargs)

    with monkeypatch.context() as patches, pytest.raises(KeyboardInterrupt):
        patches.setattr(FakeSandbox, "describe", until_b)
        desk.go(TASKS[:2], jobs=1)
    assert len(desk.go(TASKS[:2])[0].requests) == 2
    assert [tasks_of(desk.requests(number)) for number in (1, 2)] == [["a"], ["b"]]


def test_failed_and_missing_lines_are_asked_for_again_and_answered_ones_never(desk):
    desk.go(TASKS, turns=1)
    a, b, _, d = desk.requests(1)
    desk.save("output.jsonl", answer(d, 4), answer(a, 1), answer(a, 1))
    desk.save("errors.jsonl", expired(b))
    assert [result.waiting for result in desk.go(TASKS, turns=1)] == [False, True, True, False]
    assert tasks_of(desk.requests(2)) == ["b", "c"]
    assert sorted(notice[:14] for notice in desk.listener.notices) == ["reply 1 failed", "reply 1 is mis"]
    desk.save("more.jsonl", *map(answer, desk.requests(2), (2, 3)))
    for _ in range(2):
        results = desk.go(TASKS, turns=1)
    assert [(result.best.source, result.spent.replies) for result in results] == [(kernel(n), 1) for n in (1, 2, 3, 4)]


def test_a_late_result_is_taken_and_its_request_withdrawn(desk):
    desk.go(TASKS[:2], turns=1)
    a, b = desk.requests(1)
    desk.save("errors.jsonl", refused(a, "Server error.", 500))
    desk.go(TASKS[:2], turns=1)
    desk.save("output.jsonl", answer(b, 5))
    assert [result.waiting for result in desk.go(TASKS[:2], turns=1)] == [True, False]
    assert tasks_of(desk.requests(2)) == ["a"]


def test_samples_that_come_apart_keep_their_own_prompts_and_parents(desk):
    settings = {"samples": 3, "turns": 2, "certify": False}
    desk.go(**settings)
    desk.save("1.jsonl", *map(answer, desk.requests(1), (9, 8, "incorrect")))
    desk.go(**settings)
    first, second, third = desk.requests(2)
    desk.save("2.jsonl", answer(third, 3), answer(first, 1))
    desk.go(**settings)
    desk.save("3.jsonl", answer(second, 2))
    (result,) = desk.go(**settings)
    assert (result.waiting, result.spent.replies) == (False, 6)
    by_source = {attempt.source: attempt for attempt in desk.attempts}
    for time, request in enumerate((first, second, third), 1):
        attempt = by_source[kernel(time)]
        assert [message.model_dump() for message in attempt.prompt] == request["body"]["messages"]
        assert desk.attempts[attempt.parent_id - 1].source in attempt.prompt[-2].content


def test_a_prompt_that_vllm_finds_too_long_is_shortened(desk):
    desk.go()
    desk.save("1.jsonl", answer(desk.requests(1)[0], f"incorrect\n# {'padding ' * 2000}"))
    desk.go()
    desk.save("2.jsonl", refused_by_vllm(desk.requests(2)[0], "This model's maximum context length is 4096 tokens."))
    desk.go()
    assert [len(desk.requests(number)[0]["body"]["messages"]) for number in (2, 3)] == [4, 2]


def test_a_request_that_is_always_refused_ends_its_task_until_the_settings_change(desk):
    for number in (1, 2, 3):
        desk.go(temperature=0.5)
        desk.save(f"{number}.jsonl", refused(desk.requests(number)[0], "No temperature."))
    (result,) = desk.go(temperature=0.5)
    assert (result.error, result.stop_reason) == (True, "the request was refused 3 times: No temperature.")
    assert desk.go()[0].waiting


def test_a_model_that_wants_the_responses_api_gets_it_in_the_next_round(desk):
    desk.go(turns=1)
    desk.save("1.jsonl", refused(desk.requests(1)[0], "This model is only supported in v1/responses.", 404))
    desk.go(turns=1)
    (request,) = desk.requests(2)
    message = {"type": "message", "content": [{"text": fenced(kernel(5))}]}
    body = {"status": "completed", "error": None, "output": [message]}
    desk.save("2.jsonl", {"custom_id": request["custom_id"], "response": {"status_code": 200, "body": body}})
    assert (request["url"], desk.go(turns=1)[0].best.source) == ("/v1/responses", kernel(5))


@pytest.mark.parametrize(("maker", "dollars"), [("batch_req_1", pytest.approx(0.0075 / 2)), ("vllm-1", None)])
def test_a_batch_has_its_own_price(desk, maker, dollars):
    desk.go()
    desk.save("1.jsonl", answer(desk.requests(1)[0], 5) | {"id": maker})
    assert desk.go()[0].spent.known_dollars == dollars


def test_results_are_read_as_editors_and_broken_downloads_leave_them(desk):
    desk.go(TASKS[:2], turns=1)
    whole, cut = (json.dumps(answer(request, 5)) for request in desk.requests(1))
    text = f'{whole}\r\n\r\n{{"custom_id": "other", "response": null}}\r\n{cut[:80]}'
    (desk.folder / "Output (1).JSONL").write_bytes(codecs.BOM_UTF8 + text.encode())
    assert [result.waiting for result in desk.go(TASKS[:2], turns=1)] == [False, True]
    assert "from line 4" in desk.listener.notices[0] and "custom_id" in desk.listener.notices[1]


def test_a_folder_keeps_its_run_when_moved_and_another_folder_starts_its_own(desk, tmp_path):
    desk.go()
    desk.folder = shutil.move(desk.folder, tmp_path / "moved")
    assert desk.go()[0].run.id == 1
    desk.folder = tmp_path / "other"
    assert desk.go()[0].run.id == 2


def test_a_finished_folder_plays_again_into_a_new_database(desk, tmp_path):
    for number in (1, 2):
        desk.go()
        desk.save(f"{number}.jsonl", answer(desk.requests(number)[0], 10 - number))
    desk.db = str(tmp_path / "new.db")
    (result,) = desk.go()
    assert (result.waiting, result.best.source, result.best.parent_id) == (False, kernel(8), 1)


def test_a_round_that_is_too_large_for_one_file_is_split(desk, monkeypatch):
    monkeypatch.setattr(batch_folder, "MAX_LINES", 3)
    assert len(desk.go(TASKS)[0].requests) == 2
    assert (tasks_of(desk.requests(1)), tasks_of(desk.requests(2))) == (["a", "b", "c"], ["d"])


@pytest.mark.parametrize(
    ("settings", "message"), [({"tools": True}, "needs an endpoint"), ({"model": "recorded"}, "need no --batch")]
)
def test_what_cannot_go_through_files_is_refused(desk, settings, message):
    with pytest.raises(SetupError, match=message):
        desk.go(**settings)


def test_a_file_in_place_of_the_folder_is_refused(desk):
    desk.folder.write_text("mine")
    with pytest.raises(SetupError, match="it is a file"):
        desk.go()


@pytest.mark.parametrize(
    ("data", "cause"), [(b'[\n{"custom_id": ""}]', "JSON array"), ("{}".encode("utf-16"), "UTF-8")]
)
def test_results_in_another_form_are_named_and_nothing_is_asked_again(desk, data, cause):
    desk.go()
    (desk.folder / "results.jsonl").write_bytes(data)
    with pytest.raises(SetupError, match=cause):
        desk.go()
    assert not (desk.folder / "requests-002.jsonl").exists()


def test_a_task_that_was_edited_between_rounds_is_named(desk):
    desk.go(TASKS[:2])
    desk.go([TASKS[0].model_copy(update={"source": "# edited"}), *TASKS[1:]])
    assert (len(desk.listener.notices), "starts afresh" in desk.listener.notices[0]) == (1, True)
