"""Packages, made and run on the GPU if there is one."""

import copy
import ctypes
import importlib
import json
import pickle
from pathlib import Path

import pytest
import torch
from exporting import DEVICE, draw, export
from samples import IMPORTS, KIT, ROWS, SCALED, SQUARE, correct, on_any_device, on_cpu
from torch.fx.experimental.proxy_tensor import make_fx

from warpsmith.db.store import Store
from warpsmith.export.package import single_file
from warpsmith.export.sources import kernel_files
from warpsmith.records import Certificate, Check, Inspection, Task, VerdictRecord
from warpsmith.workflows.export import NothingToExport


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("export")


@pytest.fixture(scope="module")
def package(sandbox, rules, folder):
    return export(sandbox, rules, folder, ROWS, SCALED, "rows_kernel")


@pytest.fixture
def model(package):
    package.set_strict()
    with torch.no_grad():
        yield package.ModelNew(64).to(DEVICE).eval()
    package.set_strict(False)


def expected(model, x):
    return x * model.weight.exp() + model.shift


def test_the_card_has_the_packages_own_tests_and_figures(package, folder):
    card = json.loads((folder / "rows_kernel/card.json").read_text())
    results = {check["name"].removeprefix("package test: "): check["result"] for check in card["checks"]}
    assert {results[name] for name in ("values", "opcheck", "torch compile", "new weights", "guards")} == {"passed"}
    assert results["cuda graph"] == ("passed" if DEVICE == "cuda" else "not run")
    readme = (folder / "README.md").read_text()
    assert f"{card['workloads']['many']['speedup']:.2f}x (" in readme
    assert card["frozen"]["workloads"]["many"]["latency_us"] and "| this package, frozen |" in readme
    assert list(folder.glob("rows_kernel/prebuilt/*/*/*.so"))  # though it is built with -march=native on the CPU
    assert r"a\|b \<img src=x\>" in readme


def test_certified_calls_reach_the_kernel(model):
    misaligned = draw(3 * 64 + 1)[1:].view(3, 64)
    for x in (draw(3, 64), draw(200, 64), misaligned) * 2:
        torch.testing.assert_close(model(x), expected(model, x))
    torch.testing.assert_close(model(x=x), expected(model, x))
    for twin in (copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        torch.testing.assert_close(twin(x), expected(model, x))


def test_a_source_with_no_binary_is_built(package, monkeypatch, tmp_path):
    monkeypatch.setenv("TORCH_EXTENSIONS_DIR", str(tmp_path))
    build, source = importlib.import_module(f"{package.__name__}._build"), 'extern "C" int three() { return 3; }'
    library = build.load_inline("three", source, is_python_module=False, no_implicit_headers=True)
    assert Path(library).is_relative_to(tmp_path) and ctypes.CDLL(library).three() == 3


def test_a_build_has_its_own_folder_and_does_not_wait_for_one_that_was_killed(package, monkeypatch, tmp_path):
    def killed(name, source, build_directory):
        folders.append(build_directory)
        Path(build_directory, "lock").touch(exist_ok=False)
        raise KeyboardInterrupt

    folders, build = [], importlib.import_module(f"{package.__name__}._build")
    monkeypatch.setenv("TORCH_EXTENSIONS_DIR", str(tmp_path))
    monkeypatch.setattr("torch.utils.cpp_extension.load_inline", killed)
    for source in ("int a;", "int a;", "int b;"):
        with pytest.raises(KeyboardInterrupt):
            build.load_inline("same_name", source)
    assert folders[0] == folders[1] != folders[2]


def test_it_works_on_a_model_made_in_inference_mode(package, model):
    with torch.inference_mode():
        other, x = package.ModelNew(64).to(DEVICE).eval(), draw(3, 64)
        torch.testing.assert_close(other(x), expected(other, x))


def test_new_weights_are_followed_however_they_are_written(model):
    model(x := draw(3, 64))
    model.weight.data.add_(1)
    torch.testing.assert_close(model(x), expected(model, x))
    model.weight.grad = torch.ones_like(model.weight)
    torch.optim.AdamW(model.parameters(), lr=0.5, fused=True).step()
    torch.testing.assert_close(model(x), expected(model, x))


def test_frozen_weights_are_prepared_once_and_not_copied(package, model):
    assert package.swap(model, frozen=True) == [""] and "rows_kernel, frozen" in repr(model)
    before = model(x := draw(3, 64))
    model.weight.data.add_(1)  # a broken promise
    assert torch.equal(model(x), before)
    model.weight.add_(1)
    torch.testing.assert_close(model(x), expected(model, x))
    held = package._swap.guard.ops[0].caller.kernel._frozen
    assert model.weight.data_ptr() in [inner.weight.data_ptr() for _, inner in held.values()]
    other = package.ModelNew(64).to(DEVICE).eval()
    package.swap(other, frozen=True)
    other(x)
    count = len(held)
    del other
    assert len(held) == count - 1


class Subclass(torch.Tensor):
    pass


@pytest.mark.parametrize(
    "make",
    [
        lambda: draw(4, 64),
        lambda: draw(64, 3).t(),
        lambda: draw(3, 64, dtype=torch.float64),
        lambda: draw(3, 64).as_subclass(Subclass),
        lambda: torch._neg_view(draw(3, 64)),
    ],
)
def test_other_inputs_go_to_the_reference(package, model, make):
    model(draw(3, 64))
    with pytest.raises(package.NotCertified, match="shapes, strides or dtypes"):
        model(x := make())
    package.set_strict(False)
    torch.testing.assert_close(model(x), expected(model, x))


def test_gradients_training_vmap_and_other_arguments_go_to_the_reference(package, model):
    x, shifted = draw(3, 64), package.ModelNew(64, shift=2.0).to(DEVICE).eval()
    model(x)  # a call that has passed must not let the others through
    with pytest.raises(package.NotCertified, match=r"shift is not 1\.0"):
        shifted(x)
    with pytest.raises(package.NotCertified, match="vmap"):
        torch.vmap(model)(draw(5, 3, 64))
    with torch.enable_grad(), pytest.raises(package.NotCertified, match="gradients"):
        model(x)
    model.dropout.train()
    with pytest.raises(package.NotCertified, match="training"):
        model(x)
    package.set_strict(False)
    assert (model(x) == 0).any()
    with torch.enable_grad():
        shifted(x).sum().backward()
    torch.testing.assert_close(shifted.weight.grad, x.sum(0) * shifted.weight.exp())


def test_a_tracer_sees_the_op(model):
    model(x := draw(3, 64))
    assert "rows_kernel.forward" in make_fx(model)(x).code
    assert "rows_kernel::forward" in str(torch.jit.trace(model, x).graph)
    program = torch.export.export(model, (x,))
    assert "rows_kernel.forward" in str(program.graph)
    torch.testing.assert_close(program.module()(x), expected(model, x))


def test_swap_takes_only_modules_with_the_certified_settings(package, model):
    kind = package.certified.reference.Model
    whole = torch.nn.Sequential(kind(64), kind(64, shift=3.0), kind(64)).to(DEVICE).eval()
    whole[2].dropout.register_forward_hook(lambda *_: None)
    before = whole(x := draw(3, 64))
    with pytest.warns(UserWarning) as said:
        assert package.swap(whole) == ["0"] and isinstance(whole[0], kind)
    assert all(why in str([*map(str, said)]) for why in ("shift is not 1.0", "dropout has a hook"))
    torch.testing.assert_close(whole(x), before)
    with pytest.raises(package.NotCertified):
        whole(draw(4, 64))


def test_a_swap_can_be_pickled_and_undone_and_ignores_dropout_in_eval_mode(package, model):
    plain = package.reference.Model(64).to(DEVICE).eval()
    plain.dropout.p = 0.1
    assert package.swap(plain) == [""] and "kernel=rows_kernel" in repr(plain)
    x, before = draw(3, 64), package.stats()["kernel"]
    torch.testing.assert_close(pickle.loads(pickle.dumps(plain))(x), expected(plain, x))
    assert package.unswap(plain) == [""] and type(plain) is package.reference.Model
    plain(x)
    assert package.stats()["kernel"] == before + 1


def test_each_reason_for_a_fallback_is_counted_and_told_once(package, model):
    package.set_strict(False)
    model.shift, reason = 7.0, "shift is not 1.0, as it was certified"
    package._stats._warned.clear()
    before = package.stats()["fallback"].get(reason, 0)
    with pytest.warns(UserWarning, match=reason) as said:
        model(draw(3, 64)), model(draw(3, 64))
    assert (len(said), package.stats()["fallback"][reason]) == (1, before + 2)


def test_an_export_with_a_dynamic_size_falls_back(package, model):
    package.set_strict(False)
    program = torch.export.export(model, (x := draw(200, 64),), dynamic_shapes=({0: torch.export.Dim("rows")},))
    torch.testing.assert_close(program.module()(x[:7]), expected(model, x[:7]))


AWKWARD = Task(
    name="awkward",
    source=IMPORTS
    + """
import random

class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(64))

    def forward(self, batch, times):
        batch["x"].mul_(self.weight.exp()).add_(1)
        return batch["x"], {"more": batch["x"].t() * times}

def get_inputs():
    return [{"x": torch.randn(3, 64)}, random.randint(2, 99)]
""",
)
FOLDING = f"""{KIT}
run = kernel("float* x, float* gain, float* out", "out[i] = x[i] * gain[i % 64] + 1;")
torch.backends.cuda.matmul.allow_tf32 = True

class ModelNew(Model):
    folded = False

    def forward(self, batch, times):
        assert torch.backends.cuda.matmul.allow_tf32 and (torch.backends.cudnn.benchmark or not self.folded)
        if not self.folded:
            torch.backends.cudnn.benchmark = True
            self.folded = self.weight.exp_() is not None
        run(batch["x"].numel(), batch["x"], self.weight, batch["x"])
        return batch["x"], {{"more": (batch["x"].t() * times).contiguous()}}
"""


def test_a_kernel_that_writes_to_its_inputs_its_weights_and_torchs_settings_is_packaged(sandbox, rules, tmp_path):
    package = export(sandbox, rules, tmp_path, AWKWARD, FOLDING, "awkward_kernel")
    package.set_strict()
    model, x = package.ModelNew().to(DEVICE).requires_grad_(False), draw(3, 64)  # training mode is the same here
    weight, wanted = model.weight.clone(), x * model.weight.exp() + 1
    same, rest = model({"x": x}, 7)
    assert same is x and torch.equal(model.weight, weight)
    torch.testing.assert_close((x, rest), (wanted, {"more": wanted.t() * 7}))
    for _ in range(2):
        assert torch.get_float32_matmul_precision() == "highest"
        assert not (torch.backends.cuda.matmul.allow_tf32 or torch.backends.cudnn.benchmark)
        model({"x": x}, 7)

    with torch.enable_grad():
        loss = (x * torch.ones_like(x, requires_grad=True)).sum()
    model({"x": x}, 7)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
    with pytest.raises(package.NotCertified, match="not among those judged"):
        model({"x": x}, 100)
    model.weight.data = x[0]
    with pytest.raises(package.NotCertified, match="shares memory"):
        model({"x": x}, 7)


def test_a_task_with_state_is_refused_with_the_reason(sandbox, rules, tmp_path):
    counting = "self.calls = getattr(self, 'calls', 0) + 1\n        return"
    task = Task(name="", source=ROWS.source.replace("return self.dropout", f"{counting} self.dropout"))
    with pytest.raises(NothingToExport, match=r"keeps state.*kernelbench"):
        export(sandbox, rules, tmp_path, task, SCALED, "unused")


@pytest.mark.parametrize(
    ("verdict", "checks", "failure"),
    [
        (correct(1, 1), [Check(name="racecheck", result="failed", detail="a race")], "racecheck: a race"),
        (VerdictRecord(status="incorrect", message="one of millions"), [], "incorrect: one of millions"),
    ],
)
def test_a_finding_that_no_package_can_cause_is_the_kernels_fault_without_a_second_try(
    sandbox, rules, tmp_path, monkeypatch, verdict, checks, failure
):
    def failing(task, source, rules, *, bundle=None, retime):
        assert bundle, "the bare kernel was certified as well"
        return Certificate(source=source, verdict=verdict, checks=checks)

    monkeypatch.setattr(sandbox, "certify", failing)
    monkeypatch.setattr(sandbox, "test_package", lambda *args, **options: Inspection())
    with pytest.raises(NothingToExport, match="both correct and certified"):
        export(sandbox, rules, tmp_path, SQUARE, on_any_device(), "unused")
    assert Store(str(tmp_path / "attempts.db")).attempt(1).certificate.failure == failure


def test_a_kernel_whose_source_the_package_changes_is_certified_alone_before_it_is_blamed(
    sandbox, rules, tmp_path, monkeypatch
):
    def wrong_if_packaged(task, source, rules, *, bundle=None, retime):
        return Certificate(source=source, verdict=VerdictRecord(status="incorrect") if bundle else correct(1, 1))

    monkeypatch.setattr(sandbox, "certify", wrong_if_packaged)
    monkeypatch.setattr(sandbox, "test_package", lambda *args, **options: Inspection())
    monkeypatch.setattr("warpsmith.export.package.with_own_namespaces", lambda source, name: f"{source}\n# {name}\n")
    with pytest.raises(NothingToExport, match="is certified, but its package fails"):
        export(sandbox, rules, tmp_path, SQUARE, on_any_device(), "unused")


@pytest.mark.parametrize("opening", ["", '"""A task."""\nfrom __future__ import division\n'])
def test_a_single_file_has_its_future_imports_first(opening):
    source = '"""A kernel."""\nfrom __future__ import annotations\nclass ModelNew(Model):\n    x: Unknown\n'
    exec(single_file(Task(name="square", source=opening + SQUARE.source), source), names := {})
    assert names["ModelNew"].__annotations__ == {"x": "Unknown"}


def test_sources_move_to_files_of_their_own():
    cuda = "// é\n__global__ void k() {}\n"
    source = f'"""Doc."""\nfrom torch.utils.cpp_extension import load_inline as build\né = 1; A = {cuda!r}\n'
    files = kernel_files(source + 'build("n", "void f();", A)\n', uses_task_names=False)
    assert files.pop("csrc/a.cu") == cuda
    assert files["kernel.py"].startswith('"""Doc."""\nfrom . import _build\n')
    assert files["kernel.py"].endswith('é = 1; A = _build.read("a.cu")\n_build.load_inline("n", "void f();", A)\n')


def test_a_kernel_that_loses_is_written_only_on_request(cli):
    slow = cli.write("slow.py", on_cpu(inside="time.sleep(0.01)"))
    for name, padding in (("one", ""), ("two", "\n")):
        assert cli("eval", cli.write(f"{name}.py", SQUARE.source + padding), slow).code == 0
    bare = "--format", "kernelbench", "-o", "out"
    refused = cli("export", "--all", *bare)
    assert (refused.code, (cli.folder / "out").exists()) == (1, False)
    assert refused.err.count("use the module as it is. Nothing was written; --attempt") == 2
    asked = cli("export", "two", "--attempt", 2, *bare)
    assert asked.code == 0 and "warning: PyTorch is already" in asked.err
    assert "not empty" in cli("export", "one", "--attempt", 1, *bare).err
    assert cli("export", "one", "--attempt", 1, *bare, "--force").code == 0
    assert sorted(path.name for path in (cli.folder / "out").iterdir()) == ["one_kernel.py", "two_kernel.py"]
