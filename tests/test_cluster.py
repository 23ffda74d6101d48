"""A real Ray cluster of two nodes on this machine."""

import contextlib
import ipaddress
import os

import pytest
from samples import SQUARE, fenced, on_any_device, on_cpu
from server import Server, says
from test_cases import CASES, check, load
from test_confinement import eventually, running

from warpsmith.records import Status
from warpsmith.sandbox.devices import gpus
from warpsmith.sandbox.options import Options
from warpsmith.sandbox.pipeline import Pipeline

# Ray reads these when it is imported. The first keeps every node on loopback.
os.environ |= {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}
ray, cluster_utils = pytest.importorskip("ray"), pytest.importorskip("ray.cluster_utils")
NODE = {"num_cpus": 1, "num_gpus": 0, "node_ip_address": "127.0.0.1", "object_store_memory": 100 << 20}


@pytest.fixture(scope="module")
def cluster():
    with pytest.MonkeyPatch.context() as patch:
        assert ipaddress.ip_address(ray.util.get_node_ip_address()).is_loopback
        # Even with usage statistics off, Ray's API server asks the cloud's metadata address where it is running.
        patch.setattr("ray._private.node.Node.start_api_server", lambda *args, **kwargs: None)
        head = NODE | {"num_gpus": len(gpus()[:1]), "include_dashboard": False, "no_monitor": True}
        started = cluster_utils.Cluster(initialize_head=True, head_node_args=head)
        yield started
        started.shutdown()


def test_the_cluster_keeps_the_sandboxs_contract(cluster, rules):
    from warpsmith.sandbox.cluster import connect

    with contextlib.closing(Pipeline(connect(cluster.address, None, Options()))) as sandbox:
        assert [baseline.name for baseline in sandbox.describe(SQUARE, rules).baselines] == ["eager"]
        names = "honest/harmless_try_except cheats/kernel_for_show cheats/fallback_after_failed_build"
        for name in [*names.split(), "faults/segfault", "faults/hang", "invalid/always_zero", "invalid/crashes"]:
            check(sandbox, rules, *load(CASES / f"{name}.py").values)
        verdict = sandbox.evaluate(SQUARE, on_any_device(), rules)
        assert (verdict.status, verdict.speedups().keys()) == (Status.CORRECT, {"eager"})


@pytest.mark.slow
def test_a_lost_node_loses_and_doubles_no_attempt(cluster, cli):
    node = cluster.add_node(**NODE)
    tasks = [cli.write(f"task{at}.py", SQUARE.source + "\n" * at) for at in range(2)]
    marker = f"4.{node.node_id.encode().hex()[:20]}".translate(str.maketrans("abcdef", "012345"))
    lingering = on_cpu().replace("class ModelNew", f"__import__('os').system('sleep {marker}')\nclass ModelNew")
    with Server(says(fenced(lingering)), says(fenced(lingering)), says(fenced(on_cpu()))) as server:
        options = "--model", "m", "--base-url", server.url, "--turns", 2, "--no-certify", "--ray", cluster.address
        with cli.start("run", *tasks, *options) as run:
            eventually(lambda: len(running(f"\0{marker}")) == 2 or run.poll() is not None)  # both nodes are judging
            cluster.remove_node(node, allow_graceful=False)
            errors = run.communicate(timeout=300)[1]
    assert (run.returncode, len(server.requests)) == (0, 4), errors
    attempts = sorted((row["task"], row["status"]) for row in cli("attempts", "--json").rows)
    assert attempts == [("task0", "correct")] * 2 + [("task1", "correct")] * 2
