import asyncio
import sys

import pytest
from samples import SQUARE, on_cpu
from test_cuda_builds import PLAIN, candidate

from warpsmith import prompts
from warpsmith.sandbox.build.only import build_one
from warpsmith.sandbox.build.sass import disassemble


def test_a_users_own_agent_works_through_mcp_and_its_attempts_are_stored(cli):
    mcp = pytest.importorskip("mcp")
    task = cli.write("square.py", SQUARE.source)
    server = mcp.StdioServerParameters(
        command=sys.executable, args=["-m", "warpsmith", "mcp"], env=cli.env, cwd=cli.folder
    )
    calls = [
        ("gpu_specs", {}, "threads. torch"),
        ("describe_task", {"task": task}, "shape [64, 256]"),
        ("describe_task", {"task": "absent"}, "no task, file or folder"),
        ("compile", {"source": on_cpu("x[j]")}, "line 9: 'j' was not declared"),
        ("submit", {"task": task, "source": on_cpu("x[i]")}, "elements are wrong"),
        ("submit", {"task": task, "source": on_cpu(), "parent": 1}, "Correct. Latency"),
        ("sanitize", {"attempt_id": 1}, "is not correct"),
        ("sanitize", {"attempt_id": 2}, "memcheck: not run"),
        ("history", {"task": task}, "The best is attempt 2"),
    ]

    async def converse():
        async with mcp.Client(server) as client:
            assert [tool.name for tool in (await client.list_tools()).tools] == list(prompts.tool_descriptions())
            return [(await client.call_tool(name, arguments)).content[0].text for name, arguments, _ in calls]

    for answer, (_, _, says) in zip(asyncio.run(converse()), calls, strict=True):
        assert says in answer
    assert [(row["origin"], row["parent_id"]) for row in cli("attempts", "--json").rows] == [("mcp", None), ("mcp", 1)]
    assert cli("export", task, "-o", "out", "--json").rows[0]["attempt_id"] == 2


@pytest.mark.nvcc
def test_a_kernel_is_disassembled_with_its_instruction_mix(compiler):
    (listing,) = disassemble(compiler, *build_one(compiler, candidate(PLAIN), "sm_90").extensions)
    assert {("FFMA", 1), ("LDG.E", 1), ("STG.E", 1)} <= set(listing.mix)
    assert "FFMA 1" in prompts.render("tools/disassemble", listings=[listing])
