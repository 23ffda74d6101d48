import json
import re

import pytest
from samples import PLAIN, SQUARE, candidate, on_cpu
from server import Server, delta, error, events, responds

from warpsmith import prompts
from warpsmith.compiler.sass import disassemble
from warpsmith.judge.instruments import read_counters
from warpsmith.sandbox.compiling import build_one


def over_chat(*calls):
    parts = []
    for index, (name, arguments) in enumerate(calls):
        first = {"index": index, "id": f"c{index}", "extra_content": "signed", "function": {"name": name}}
        pieces = [{"index": index, "function": {"arguments": piece}} for piece in (arguments[:3], arguments[3:])]
        parts += [delta(tool_calls=[part]) for part in (first, *pieces)]
    usage = {"choices": [], "usage": {"prompt_tokens": 100, "completion_tokens": 10}}
    return events(delta(reasoning_content="thought"), *parts, delta("tool_calls"), usage)


def over_responses(*calls):
    output = [{"type": "reasoning", "id": "r", "summary": [], "encrypted_content": "signed thought"}]
    output += [
        {"type": "function_call", "call_id": f"c{at}", "name": n, "arguments": a} for at, (n, a) in enumerate(calls)
    ]
    return responds(*output)


@pytest.mark.parametrize(("api", "calling"), [("chat", over_chat), ("responses", over_responses)])
def test_the_agent_calls_tools_and_resumes_between_two_calls(cli, api, calling):
    first = calling(
        ("compile", json.dumps({"source": on_cpu("x[j]")})), ("history", "{broken"), ("describe_task", "{}")
    )
    with Server(first, error(402, "no money"), calling(("submit", json.dumps({"source": on_cpu()})))) as server:
        run = "run", cli.write("square.py", SQUARE.source), "--model", "m", "--base-url", server.url, "--turns", 1
        run += "--tools", "--api", api, "--no-certify", "--json", "--resume"
        assert cli(*run).code == 2
        (result,) = cli(*run).rows
    assert (result["best"]["status"], result["attempts"], result["tokens"]) == ("correct", 1, 220)
    assert server.requests[1] == server.requests[2]
    sent = json.dumps(server.requests[2])
    assert all(text in sent for text in ("'j' was not declared", "Invalid JSON", "signed", "thought"))
    assert '"arguments": "{broken"' not in sent
    assert "--- history ---\n{broken" in cli("show", 1, "--transcript").out


def test_the_tools_of_a_resumed_run_keep_its_rival(cli):
    replies = error(402, "no money"), over_chat(("describe_task", "{}")), error(402, "no money")
    with Server(*replies) as server:
        run = "run", cli.write("square.py", SQUARE.source), "--model", "m", "--base-url", server.url, "--tools"
        cli(*run, "--against", cli.write("mine.py", on_cpu()))
        cli(*run, "--resume")
    answer = server.requests[-1]["messages"][-1]
    assert answer["role"] == "tool" and "| mine.py |" in answer["content"]


@pytest.mark.nvcc
def test_a_kernel_is_disassembled_with_its_instruction_mix(compiler):
    (listing,) = disassemble(compiler, *build_one(compiler, candidate(PLAIN), "sm_90").extensions)
    assert {("FFMA", 1), ("LDG.E", 1), ("STG.E", 1)} <= set(listing.mix)
    assert "FFMA 1" in prompts.render("tools/disassemble", listings=[listing])


@pytest.mark.gpu
def test_the_profiler_sees_loads_that_are_not_coalesced(sandbox, rules):
    scattered = PLAIN.replace("  if (i < n)", "  i = i % 256 * 64 + i / 256;\n  if (i < n)")
    inspections = sandbox.profile(SQUARE, candidate(scattered), rules)
    if re.search("not installed|may not read", inspections[""].note):
        pytest.skip(inspections[""].note)
    said = prompts.render("tools/profile", inspections=inspections)
    assert said.startswith("square, ") and "Global loads use 12%" in said, said


def test_counters_are_read_and_put_in_words():
    use = "smsp__sass_average_data_bytes_per_sector_mem_global_op"
    page = [
        f'"ID","Kernel Name","gpu__time_duration.sum","{use}_ld.pct","{use}_st.pct"',
        '"","","ns","%","%"',
        '"0","square","3,200","12.4","100"',
    ]
    said = prompts.render("tools/profile", inspections={"": read_counters("\n".join(page))})
    assert said.startswith("square, 3.2 us") and "Global loads use 12%" in said and "Global stores" not in said


def test_a_user_without_counters_is_told_so():
    refused = read_counters("==ERROR== ERR_NVGPUCTRPERM - The user does not have permission")
    assert "may not read the GPU's performance counters" in prompts.render("tools/profile", inspections={"": refused})
