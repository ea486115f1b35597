"""`onnx_norm.torch.export`, and the other ways in from PyTorch."""

import io
import os
import runpy
import subprocess
import sys

import numpy as np
import onnx
import onnx_ir as ir
import pytest

import onnx_norm
from tests.floats.support import PRODUCTS, computed_in
from tests.pairs import assert_onnx_mlir_runs
from tests.support import ROOT, assert_same, compiled, op_types, parse, run_ort

needs_torch = pytest.mark.torch
TINY = {
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
}


@pytest.fixture
def torch():
    import torch

    torch.manual_seed(0)
    return torch


def module(torch, function):
    return type("Module", (torch.nn.Module,), {"forward": staticmethod(function)})().eval()


def export(*arguments, **keywords):
    return onnx_norm.torch.export(*arguments, verbose=False, **keywords)


def check_for_compilers(torch, model, *cases):
    """For onnx-mlir, and to linalg. The first case is the one traced."""
    program = export(model, cases[0], target="onnx-mlir", verify=True)
    assert_onnx_mlir_runs(program.model_proto)
    run, names = compiled(program), [value.name for value in program.model.graph.inputs]
    for case in cases:
        feeds = {name: x.numpy() for name, x in zip(names, case, strict=True)}
        expected = [y.detach().numpy() for y in model(*case)]
        assert_same(run(feeds), expected, 1e-4)
        assert_same(run_ort(program.model_proto, **feeds), expected, 1e-4)


@needs_torch
def test_the_example_llama(torch, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    made = runpy.run_path(str(ROOT / "examples" / "export_llama.py"))
    saved = onnx.load("llama.onnx")
    assert_onnx_mlir_runs(saved)
    assert made["program"].verification and (tmp_path / "llama.onnx.data").exists()
    assert [dim.dim_param for dim in saved.graph.input[0].type.tensor_type.shape.dim] == [
        "batch",
        "sequence",
    ]
    # The exporter's optimizer leaves 187, of 620. onnx-mlir needs more around its dynamic products.
    reasons = [
        {p.key: p.value for p in n.metadata_props}.get("onnx_norm.why", "")
        for n in saved.graph.node
    ]
    assert sum(not why.startswith("target-form") for why in reasons) < 200
    assert onnx_norm.verify("llama.onnx", onnx_norm.lower(made["program"]))


@needs_torch
def test_a_llava(torch, monkeypatch):
    monkeypatch.setenv("TRANSFORMERS_DISABLE_TORCH_CHECK", "1")  # ONNX has no assertions.
    import transformers

    config = transformers.LlavaConfig(
        vision_config=transformers.CLIPVisionConfig(**TINY, image_size=16, patch_size=8),
        text_config=transformers.LlamaConfig(**TINY, vocab_size=128),
        image_token_index=3,
        image_seq_length=4,
    )

    class Llava(transformers.LlavaForConditionalGeneration):
        def forward(self, ids, pixels):
            return (super().forward(ids, pixels, torch.ones_like(ids), use_cache=False).logits,)

    cases = [(torch.randint(4, 128, (2, 12)), torch.randn(2, 3, 16, 16)) for _ in range(2)]
    for start, (ids, _) in enumerate(cases):
        ids[:, start : start + 4] = 3
    check_for_compilers(torch, Llava(config).eval(), *cases)


@needs_torch
def test_the_masks_of_pi0(torch):
    def masks(pad, att):
        block = att.cumsum(dim=1)
        visible = block.unsqueeze(1) <= block.unsqueeze(2)
        return (
            pad.cumsum(dim=1) - 1,
            visible & (pad.unsqueeze(1) * pad.unsqueeze(2)),
            pad.sum(dim=-1),
        )

    cases = [(torch.rand(2, 816) < share, torch.rand(2, 816) < 0.01) for share in (0.3, 0.9)]
    check_for_compilers(torch, module(torch, masks), *cases)


@needs_torch
def test_layers_are_tidied_as_far_as_the_exporter_would(torch):
    nn = torch.nn
    model = nn.Sequential(
        nn.Conv2d(2, 3, 2), nn.BatchNorm2d(3), nn.ReLU(), nn.Linear(3, 500, bias=False)
    )
    (
        model[1].running_var.uniform_(0.5, 2),
        model[1].running_mean.normal_(),
        model[1].bias.data.normal_(),
    )
    program = export(model.eval(), torch.randn(1, 2, 4, 4), verify=True)
    assert op_types(program.model_proto) == ["Conv", "Relu", "MatMul"]
    assert isinstance(program, torch.onnx.ONNXProgram)


@needs_torch
@pytest.mark.parametrize("opset", [14, 18, 23])
def test_the_opset_that_is_asked_for(torch, opset):
    def forward(x, y):  # PyTorch records only frames of this name.
        return (x**y).mean(1) + x.flip(1).chunk(2, 1)[1].amax(1), *x.unbind()

    operands = torch.randint(1, 5, (2, 4), dtype=torch.int32), torch.rand(2, 4)
    program = export(
        module(torch, forward),
        operands,
        f=(file := io.BytesIO()),
        opset_version=opset,
        target="ort",
        verify=True,
    )
    assert onnx.load_from_string(file.getvalue()).opset_import[0].version == opset
    [change] = [change for change in program.report.changes if change.op_type == "Pow"]
    assert change.source == f"{__file__}:{forward.__code__.co_firstlineno + 1}"


@needs_torch
def test_weights_that_stay_inputs_are_not_folded(torch, tmp_path):
    model = torch.nn.Linear(3, 2, bias=False).eval()
    export(
        model,
        torch.randn(4, 1, 3),
        tmp_path / "a.onnx",
        export_params=False,
        keep_initializers_as_inputs=True,
    )
    assert [port.name for port in onnx.load(tmp_path / "a.onnx").graph.input][1:] == ["weight"]


@needs_torch
def test_outputs_that_are_inputs_weights_or_repeats_get_their_own_names(torch):
    model = module(torch, lambda x: (x, x, model.bias, y := x + model.bias, y, y * 2))
    model.register_buffer("bias", torch.randn(3))
    names = ["a", "b", "c", "bias", "mul", "y"]
    axes = {name: {0: "n"} for name in ("add", "a")}
    program = export(
        model,
        torch.randn(2, 3),
        input_names=["add"],
        output_names=names,
        dynamic_axes=axes,
        verify=True,
    )
    graph = program.model.graph
    assert [port.name for port in (*graph.inputs, *graph.outputs)] == ["add", *names]


@needs_torch
def test_verifying_leaves_buffers_as_they_were(torch):
    model = module(torch, lambda x: x * model.count.add_(1))
    model.register_buffer("count", torch.ones(2))
    program = export(model, torch.ones(2), verify=True, optimize=False)
    assert model.count.tolist() == [1, 1] and program(torch.ones(2))[0].tolist() == [2, 2]


@needs_torch
def test_verifying_with_numbers_and_reordered_keywords(torch):
    x, y, dynamic = torch.randn(3), torch.randn(3), torch.export.Dim.DYNAMIC
    model = module(torch, lambda x, n, k: (x * n + k, None, x.shape[0]))
    export(model, (x, 3, 0.5), dynamic_shapes=({0: dynamic}, dynamic, None), verify=True)
    model = module(torch, lambda a=1, b=2: a - b)
    legacy = {"input_names": ["a", "b"], "dynamic_axes": {"a": {0: "n"}, "b": {0: "n"}}}
    export(model, kwargs={"b": x, "a": y}, verify=True, **legacy)
    export(torch.export.export(model, (), {"a": x, "b": y}), kwargs={"b": x, "a": y}, verify=True)
    with pytest.raises(onnx_norm.InputError, match="would not pass 'b'"):
        export(model, kwargs={"b": x}, input_names=["b"], dynamic_axes={"b": {0: "n"}})


@needs_torch
def test_a_mismatch_raises_and_writes_nothing(torch, tmp_path):
    model = module(torch, lambda x: x + torch.onnx.is_in_onnx_export())
    with pytest.raises(onnx_norm.MismatchError, match="PyTorch eager"):
        export(model, torch.randn(3), tmp_path / "a.onnx", verify=True)
    assert not os.listdir(tmp_path)  # noqa: PTH208


@needs_torch
def test_an_optimized_program_gets_the_types_that_it_lost(torch):
    """The optimizer also takes the cast for nothing, and the 0.5 for an integer."""
    model = module(torch, lambda n, x: ((n**x) * 0.5, (n**x).long() * 2, torch.tensor(3) ** x))
    n, x = torch.tensor([2, 3]), torch.tensor([0.5, 1.5])
    sizes = [{0: "count"}] * 2
    program = torch.onnx.export(
        model, (n, x), input_names=["a", "b"], dynamic_shapes=sizes, verbose=False
    )
    result = onnx_norm.normalize(program, target="ort").model
    assert str(result.model.graph.inputs[0].shape) == "[count]"
    actual = run_ort(result.model_proto, a=n.numpy(), b=x.numpy())
    assert_same(actual, [y.numpy() for y in model(n, x)])

    program.model.graph[-1].op_type = "Max"  # A new translation would lose this edit.
    with pytest.raises(onnx_norm.RefusedError, match="optimize=False"):
        onnx_norm.normalize(program)


@needs_torch
def test_a_program_goes_to_normalize_lower_and_the_pass(torch):
    model = module(
        torch,
        lambda x, y: (
            (x**y + 1).double(),
            x.mean(0, dtype=torch.float32),
            y.half().sum(),
            y.half().amax(0),
            x.split([1, 2])[1],
        ),
    )
    operands = torch.tensor([2, 3, 5], dtype=torch.int32), torch.tensor([0.5, 1.5, 2])
    program = torch.onnx.export(
        model, operands, output_names=list("abcde"), optimize=False, verbose=False
    )
    before, expected = program.model_proto, [y.numpy() for y in model(*operands)]
    feeds = {
        value.name: x.numpy() for value, x in zip(program.model.graph.inputs, operands, strict=True)
    }
    assert_same(
        [y.numpy() for y in onnx_norm.normalize(program, "ort").model(*operands)], expected, 1e-3
    )
    assert_same(compiled(program)(feeds), expected, 1e-3)
    assert program.model_proto == before
    assert onnx_norm.NormalizeTypesPass("ort")(program.model).modified
    assert_same(run_ort(program.model_proto, **feeds), expected, 1e-3)


def test_the_pass_in_a_pipeline():
    from onnx_ir.passes.common import RemoveUnusedNodesPass

    model = ir.from_proto(parse("(bool[2] a) => (bool[2] y) { y = Mul(a, a) }"))
    ours = onnx_norm.NormalizeTypesPass(target="ort")
    passes = ir.passes.Sequential(ours, RemoveUnusedNodesPass())
    assert passes(model).modified and [str(c.code) for c in ours.report.changes] == [
        "bool-arithmetic"
    ]
    assert not passes(model).modified
    assert_same(run_ort(ir.to_proto(model), a=np.array([True, False])), [np.array([True, False])])
    refused = ir.from_proto(text := parse("(bool[2] a) => (bool[2] y) { y = Neg(a) }"))
    with pytest.raises(onnx_norm.RefusedError, match="ambiguous"):
        ours(refused)
    assert ir.to_proto(refused) == ir.to_proto(ir.from_proto(text))


def test_sequences_that_are_only_taken_apart_lower():
    model = parse(
        """(float[2, 5] x) => (float[2, 1] a, float[2, 3] b, float[5] c, float[2, 2, 5] d)
        <int64 two = {2}, int64 last = {-1}, int64[2] sizes = {2, 3}> {
        p = SplitToSequence<axis = 1>(x, two)
        a = SequenceAt(p, two)
        q = SplitToSequence<axis = 1>(x, sizes)
        b = SequenceAt(q, last)
        r = SplitToSequence<keepdims = 0>(x)
        c = SequenceAt(r, last)
        s = SequenceConstruct(x, x)
        d = ConcatFromSequence<axis = 1, new_axis = 1>(s) }"""
    )
    assert onnx_norm.verify(model, onnx_norm.lower(model))


def test_torch_is_not_imported_otherwise():
    code = "import sys, onnx_norm as n; n.verify(m := sys.argv[1], n.lower(m)); n.NormalizeTypesPass(); sys.exit('torch' in sys.modules)"
    subprocess.run(
        [sys.executable, "-c", code, ROOT / "tests/data/models/greedy_head/model.onnx"], check=True
    )


@needs_torch
def test_to_float16_with_the_example_showing_what_overflows(torch):
    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.table = torch.nn.Embedding(10, 8)
            self.small, self.large = torch.nn.Linear(8, 8), torch.nn.Linear(8, 8)

        def forward(self, ids, x):
            large = self.large(x * 3e4) * 100
            return self.small(self.table(ids)), large / large.abs().max(), ids.clamp(2, 5)

    arguments = torch.tensor([[1, 9, 4]]), torch.randn(3, 8)
    options = {"floats": "float16", "allow": {"precision"}, "interface": {"floats", "int32"}}
    program = export(Model().eval(), arguments, verify=True, **options)
    graph = program.model_proto.graph
    ports = [ir.DataType(port.type.tensor_type.elem_type) for port in (*graph.input, *graph.output)]
    assert [dtype.short_name() for dtype in ports] == ["i32", "f16", "f16", "f16", "i32"]
    assert computed_in(program.model_proto, *PRODUCTS) == ["float", "float16"]
    unmeasured = export(Model().eval(), arguments, inputs=(), **options)
    assert computed_in(unmeasured.model_proto, *PRODUCTS) == ["float16", "float16"]
