"""Files as people have them, and bad ones."""

import json
import os
import random

import numpy as np
import onnx
import onnx_ir
import pytest

import onnx_norm
from lowering.mlir.signature import ports
from tests.files.support import save_external, weighty
from tests.support import (
    DATA,
    assert_same,
    codes,
    floats,
    normalized,
    parse,
    run_jit,
    run_ort,
)

SQUARE = "(float[2] x) => (float[2] y) <int64 two = {2}> { t = Neg(x) y = Pow(t, two) }"


@pytest.mark.parametrize("suffix", [".onnx", ".onnxtxt", ".textproto", ".json"])
@pytest.mark.filterwarnings("ignore:The onnxtxt format")
def test_every_format_however_it_was_saved(suffix, tmp_path, command):
    onnx.save(parse(SQUARE), plain := tmp_path / f"m{suffix}")
    data = plain.read_bytes()
    odd = tmp_path / "模型 ü" / f"my model{suffix.upper()}"
    odd.parent.mkdir()
    odd.write_bytes(data if suffix == ".onnx" else b"\xef\xbb\xbf" + data.replace(b"\n", b"\r\n"))
    assert command(odd, "--verify")[0] == command(plain, "-o", tmp_path / f"o{suffix}")[0] == 0
    assert command(tmp_path / f"o{suffix}", "--check")[0] == 0
    assert command(odd, "-o", "-")[1] == command(plain, "-o", "-")[1]


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("suffix", [".onnxtxt", ".textproto"])
def test_a_comment_ends_with_any_line_end(suffix, end, tmp_path):
    model, path = parse("(float x) => (float y) { y = Neg(x) }"), tmp_path / f"m{suffix}"
    text = onnx.printer.to_text(model) if suffix == ".onnxtxt" else str(model)
    path.write_text(f"# A comment.\n{text}", newline=end)
    assert [node.op_type for node in onnx_norm.normalize(path).model.graph] == ["Neg"]


def test_unsorted_nodes_repeated_names_and_a_nameless_graph():
    model = parse("(float[2] x) => (float[2] y) { [n] y = Neg(b) [n] b = Abs(a) a = Exp(x) }")
    model.graph.name = ""
    for source in (model, onnx_ir.from_proto(model)):
        assert codes(onnx_norm.normalize(source).report.changes) == ["structure"] * 3
    assert_same(run_ort(normalized(model).model, x=floats(2)), [-np.exp(floats(2))])
    assert onnx_norm.verify(model)


@pytest.mark.parametrize("opset", [8, 12])
def test_an_old_model_that_lists_initializers_as_inputs(opset):
    model = parse(
        "(float[2] x, float[2] w, bool[2] m) => (float[2] y) <float[2] w = {1, 2}> { t = Mul(x, w) a = ReduceMax(m) y = Mul(t, a) }",
        opset,
        ir_version=3,
    )
    feeds = {"x": floats(2), "m": np.array([False, True])}
    assert_same(run_ort(normalized(model).model, **feeds), [floats(2) * np.float32([1, 2])])
    assert_same(run_jit(model, **feeds), [floats(2) * np.float32([1, 2])])


def edited(edit, text=SQUARE, **options):
    model = parse(text, **options)
    edit(model)
    return model.SerializeToString()


def calls(count, fan_out):
    head = '<domain: "local", opset_import: ["" : 20, "local" : 1]>'
    body = " ".join(f"v{k + 1} = local.f{{next}}(v{k})" for k in range(fan_out))
    functions = [
        f"{head} f{i} (v0) => (v{fan_out}) {{ {body.format(next=i + 1)} }}" for i in range(count)
    ]
    functions.append(f"{head} f{count} (a) => (b) {{ b = Neg(a) }}")
    return parse("(float x) => (float y) { y = local.f0(x) }", functions=" ".join(functions))


def nested(depth):
    text = "y0 = Neg(x)"
    for i in range(depth):
        text = f"y{i + 1} = If(c) <then_branch = a () => (float y{i}) {{ {text} }}, else_branch = b () => (float z) {{ z = Abs(x) }}>"
    return f'<ir_version: 10, opset_import: ["" : 20]> g (bool c, float x) => (float y{depth}) {{ {text} }}'


WHOLE = weighty().SerializeToString()
BAD = {
    "empty": (b"", "empty"),
    "truncated": (WHOLE[:5000], "truncated"),
    "cut after the graph": (WHOLE[:-6], "cut short"),
    "lfs": (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "git lfs pull"),
    "zip": (b"PK\x03\x04" + bytes(99), "PyTorch"),
    "safetensors": (b'\x10\0\0\0\0\0\0\0{"a":{"dtype":1}}', "safetensors"),
    "ort": (b"\x14\0\0\0ORTM" + bytes(99), ".ort"),
    "text": (nested(1).encode(), "looks like text"),
    "cycle": (edited(lambda m: m.graph.node[0].input.__setitem__(0, "y")), "cycle"),
    "undefined input": (
        edited(lambda m: m.graph.node[0].input.__setitem__(0, "q")),
        "'q', which nothing defines",
    ),
    "undefined output": (
        edited(lambda m: setattr(m.graph.output[0], "name", "q")),
        "'q', which nothing defines",
    ),
    "defined twice": (edited(lambda m: m.graph.node[1].output.__setitem__(0, "t")), "redeclared"),
    "new opset": (edited(lambda m: None, opset=99), "opset is 99"),
    "short tensor": (
        edited(lambda m: m.graph.initializer[0].dims.append(10**9)),
        "does not have the data",
    ),
    "huge tensor": (edited(lambda m: m.graph.initializer[0].dims.extend([10**9] * 3)), "limit"),
    "huge input": (
        edited(lambda m: None, SQUARE.replace("float[2] x", "float[4000000000000] x")),
        "limit",
    ),
    "recursion": (
        edited(
            lambda m: None,
            "(float x) => (float y) { y = local.f(x) }",
            functions='<domain: "local", opset_import: ["local" : 1]> f (a) => (b) { b = local.f(a) }',
        ),
        "calls itself",
    ),
    "expansion": (calls(40, 2).SerializeToString(), "expands to over"),
    "deep calls": (calls(2000, 1).SerializeToString(), "nested over"),
}


def assert_one_clear_word(command, path, cause):
    before = sorted(path.parent.iterdir())
    status, out, err = command(path)
    assert (status, out) == (2, "") and cause in err and err.count("\n") == 1, err
    assert sorted(path.parent.iterdir()) == before


@pytest.mark.parametrize("name", BAD)
def test_a_bad_file(name, tmp_path, command):
    data, cause = BAD[name]
    (tmp_path / "m.onnx").write_bytes(data)
    assert_one_clear_word(command, tmp_path / "m.onnx", cause)


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("m.onnxtxt", "g (float x) => {", "not valid onnxtxt"),
        ("m.json", "[" * 100_000, "nested over"),
        ("m.json", '{"architectures": []}', "not valid json"),
        ("m.textproto", "graph {", "not valid textproto"),
        ("m.onnxtxt", nested(40), "nested over"),
        ("m.onnxtxt", nested(1).replace("float x", "seq(" * 100_000), "not valid onnxtxt"),
    ],
    ids=range(6),
)
def test_bad_text(name, text, cause, tmp_path, command):
    (tmp_path / name).write_text(text)
    assert_one_clear_word(command, tmp_path / name, cause)


def test_what_is_no_file(tmp_path, command):
    assert_one_clear_word(command, tmp_path / "absent.onnx", "no such file")
    (tmp_path / "folder").mkdir()
    assert_one_clear_word(command, tmp_path / "folder", "folder")


def test_just_within_the_limits():
    x = np.float32(3)
    assert_same(run_jit(calls(60, 1), x=x), [-x])
    assert_same(run_jit(onnx.parser.parse_model(nested(30)), x=x, c=np.bool_(True)), [-x])


@pytest.mark.parametrize("fault", ["missing", "too short", "../", "absolute", "link"])
def test_a_bad_weight_file(fault, tmp_path, command):
    path = save_external(weighty(), tmp_path / "in" / "m.onnx")
    data, outside = path.with_name("m.onnx.data"), tmp_path / "outside.data"
    data.rename(outside)
    model = onnx.load(path, load_external_data=False)
    for tensor in model.graph.initializer:
        tensor.external_data[0].value = {"../": "../outside.data", "absolute": str(outside)}.get(
            fault, data.name
        )
    path.write_bytes(model.SerializeToString())
    if fault == "too short":
        data.write_bytes(outside.read_bytes()[:-1])
    if fault == "link":
        data.symlink_to(outside)
    assert_one_clear_word(
        command, path, fault if fault in ("missing", "too short") else "outside the model's folder"
    )


def test_names_stay_text(tmp_path, command):
    name = '[red]a"\\ \x1b[2J\n}: 模型[/red]'
    model = parse(SQUARE)
    model.graph.node[1].name = model.graph.node[1].output[0] = model.graph.output[0].name = name
    onnx.save(model, tmp_path / "m.onnx")
    status, _, err = command(
        tmp_path / "m.onnx", "--emit", "linalg", "--verify", "--report", tmp_path / "r.json"
    )
    assert status == 0 and "\x1b" not in err and "[red]" in err
    assert json.loads((tmp_path / "r.json").read_text())["changes"][0]["node"] == name
    lowered = onnx_norm.lower(model)
    assert ports(lowered.module.parse(str(lowered), lowered.module.context))[1][0].name == name


def flipped(data, rng):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 2, 4])):
        at = rng.randrange(len(data))
        data[at : at + rng.choice([1, 1, 1, 1, 0, 3])] = [
            rng.choice([rng.randrange(256), rng.randrange(30), data[at - 1]])
        ]
    return bytes(data)


def altered(data, rng):
    """Still protobuf, so that it gets past the parser: one field is changed, dropped or repeated."""
    model = part = onnx.ModelProto.FromString(data)
    while fields := part.ListFields():
        field, value = rng.choice([pair for pair in fields if pair[0].message_type] * 3 + fields)
        if field.is_repeated and (not field.message_type or rng.random() < 0.15):
            value.append(rng.choice(value)) if rng.random() < 0.5 else value.pop(
                rng.randrange(len(value))
            )
        elif field.message_type:
            part = rng.choice(value) if field.is_repeated else value
            continue
        elif isinstance(value, int) and not field.enum_type:
            setattr(part, field.name, rng.choice([0, 1, 2, 7, 9, 16, -1, -3, 99, 2**31 - 1]))
        elif field.name == "op_type":
            part.op_type = rng.choice(
                [
                    "Pow",
                    "Clip",
                    "If",
                    "Loop",
                    "Cast",
                    "Where",
                    "Conv",
                    "CumSum",
                    "Gather",
                    "Constant",
                    "Slice",
                ]
            )
        else:
            part.ClearField(field.name)
        break
    return model.SerializeToString()


@pytest.mark.parametrize("mutate", [flipped, altered])
@pytest.mark.parametrize("name", sorted(path.stem for path in (DATA / "cases").glob("*.onnxtxt")))
def test_fuzz(name, mutate, tmp_path):
    data = onnx.parser.parse_model(
        (DATA / "cases" / f"{name}.onnxtxt").read_text()
    ).SerializeToString()
    rng, path, rejected = random.Random(name), tmp_path / "m.onnx", 0
    count = int(os.environ.get("FUZZ_ITERATIONS", 60))
    # Many mutations come out alike, and each is tried once.
    for turn, mutant in enumerate(dict.fromkeys(mutate(data, rng) for _ in range(count))):
        path.write_bytes(mutant)
        try:
            if turn % 3 == 0:
                str(onnx_norm.lower(path))
                continue
            result = onnx_norm.normalize(path, ["ort", "onnx-mlir"][turn % 2])
            assert str(result.report) and result.report.to_json()
            result.save(tmp_path / "o.onnx")
            onnx.checker.check_model(tmp_path / "o.onnx", full_check=True)
        except onnx_norm.OnnxNormError as error:
            rejected += bool(str(error))
    assert rejected
