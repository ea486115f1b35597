import errno
import os
import resource
import shutil
import signal
import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import onnx_norm
from tests.files.support import assert_loads, contents, save_external, weighty
from tests.support import assert_same, floats, normalized, parse, run_jit, run_ort

MIXED = "(float[4] x) => (float[4] y) <int64 two = {2}> { t = Add(x, w) y = Pow(t, two) }"


@pytest.fixture
def earlier(tmp_path):
    """A new input, and an output that an earlier run wrote from another."""
    (tmp_path / "out").mkdir()
    onnx_norm.normalize(save_external(weighty(1), tmp_path / "old" / "m.onnx")).save(
        tmp_path / "out" / "o.onnx"
    )
    return save_external(weighty(), tmp_path / "in" / "m.onnx"), tmp_path / "out" / "o.onnx"


@pytest.mark.parametrize(
    ("error", "status"),
    [(OSError(errno.ENOSPC, "No space left on device"), 2), (KeyboardInterrupt(), 130)],
)
@pytest.mark.parametrize("step", [0, 1])
def test_a_failed_write_leaves_the_folder_as_it_was(
    step, error, status, earlier, command, monkeypatch
):
    (source, output), calls = earlier, iter(range(9))
    before = contents(output.parent)

    def failing(_):
        if next(calls) == step:
            raise error

    monkeypatch.setattr(os, "fsync", failing)
    assert command(source, "-o", output)[0] == status
    assert contents(output.parent) == before


@pytest.mark.parametrize("renames", [0, 1])
def test_a_kill_between_the_two_files_leaves_the_earlier_output_whole(renames, earlier):
    source, output = earlier
    code = f"""if True:
        import os, pathlib, sys, onnx_norm
        real, left = pathlib.Path.replace, iter(range({renames}, -1, -1))
        pathlib.Path.replace = lambda *paths: real(*paths) if next(left) else os.kill(os.getpid(), 9)
        onnx_norm.normalize(sys.argv[1]).save(sys.argv[2])"""
    assert (
        subprocess.run([sys.executable, "-c", code, source, output]).returncode == -signal.SIGKILL
    )
    assert_loads(output, seed=1)


def test_a_full_disk_while_mlir_writes(earlier):
    source, output = earlier
    done = subprocess.run(
        [
            sys.executable,
            "-B",
            "-m",
            "onnx_norm",
            source,
            "--emit",
            "linalg",
            "-o",
            output.with_suffix(".mlirbc"),
        ],
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (10_000, 10_000)),
    )
    assert (done.returncode, done.stderr.count("\n")) == (2, 1) and "cannot write" in done.stderr
    assert len(contents(output.parent)) == 2


def test_free_space_is_checked_first(earlier, command, monkeypatch):
    usage = shutil.disk_usage("/")._replace(free=1000)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    status, _, err = command(earlier[0], "-o", earlier[1])
    assert status == 2 and "free" in err


@pytest.mark.parametrize("flags", [["-o"], ["--emit", "linalg", "-o"], ["--report"]])
@pytest.mark.parametrize("name", ["m.onnx", "m.onnx.data", "../in/m.onnx.data"])
def test_the_input_is_never_the_output(name, flags, earlier, command):
    source, before = earlier[0], contents(earlier[0].parent)
    assert command(source, *flags, source.parent / name)[0] == 2
    assert contents(source.parent) == before


def test_saving_over_the_input_from_python_is_safe(earlier):
    onnx_norm.normalize(earlier[0]).save(earlier[0])
    assert_loads(earlier[0])


def test_a_device_stays_a_device(earlier, tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with subprocess.Popen(["cat", pipe], stdout=subprocess.PIPE) as reader:
        onnx_norm.normalize(weighty()).save(pipe)
        assert onnx.ModelProto.FromString(reader.stdout.read()).graph.node
    assert pipe.is_fifo()


def sparse(name):
    values, places = (
        numpy_helper.from_array(np.float32([5, 7]), name),
        numpy_helper.from_array(np.int64([1, 3])),
    )
    return helper.make_sparse_tensor(values, places, [4])


@pytest.mark.parametrize("where", ["initializer", "constant"])
def test_sparse_tensors(where):
    model = parse(MIXED)
    if where == "initializer":
        model.graph.sparse_initializer.append(sparse("w"))
    else:
        model.graph.node.insert(
            0, helper.make_node("Constant", [], ["w"], sparse_value=sparse("v"))
        )
    before, result = model.SerializeToString(), onnx_norm.normalize(model).model
    assert model.SerializeToString() == before
    assert result.graph.sparse_initializer == model.graph.sparse_initializer
    assert result.graph.node[0].attribute == model.graph.node[0].attribute
    expected = [(floats(4) + np.float32([0, 5, 0, 7])) ** 2]
    assert_same(run_ort(result, x=floats(4)), expected)
    assert_same(run_jit(model, x=floats(4)), expected)


def test_descriptions_and_annotations(tmp_path):
    model = parse(MIXED)
    graph = model.graph
    graph.initializer.extend(
        [numpy_helper.from_array(floats(4), "w"), numpy_helper.from_array(floats(999), "unused")]
    )
    described = [model, graph, *graph.node, *graph.input, *graph.output, *graph.initializer[1:]]
    for part in described:
        part.doc_string = "what it is"
        part.metadata_props.add(key="who", value="we")
    annotation = graph.quantization_annotation.add(tensor_name="t")
    annotation.quant_parameter_tensor_names.add(key="ZERO_POINT_TENSOR", value="two")
    onnx.save(model, tmp_path / "m.onnx")
    onnx_norm.normalize(tmp_path / "m.onnx").save(tmp_path / "o.onnx")
    for result in (normalized(model).model, onnx.load(tmp_path / "o.onnx")):
        new = result.graph
        assert (
            new.initializer[:3] == graph.initializer[:]
            and new.quantization_annotation == graph.quantization_annotation
        )
        for part in (result, new, *new.node, *new.input, *new.output):
            assert (part.doc_string, part.metadata_props) == ("what it is", model.metadata_props)


def test_training_info_and_what_it_refers_to():
    model = parse(MIXED.replace("Add(x, w)", "Neg(x)"))
    info = model.training_info.add()
    info.algorithm.CopyFrom(parse("() => (int64 next) { next = Add(two, two) }").graph)
    info.update_binding.add(key="two", value="next")
    result = normalized(model).model
    assert result.training_info == model.training_info
    assert "two" in [name for node in result.graph.node for name in node.input]


def test_a_classifier_with_zip_map(tmp_path, command):
    """As skl2onnx writes one."""
    scores = helper.make_node(
        "LinearClassifier",
        ["p"],
        ["label", "s"],
        domain="ai.onnx.ml",
        classlabels_ints=[0, 1],
        coefficients=[1.0, -1.0],
        intercepts=[0.0, 0.5],
    )
    zipped = helper.make_node(
        "ZipMap", ["s"], ["odds"], domain="ai.onnx.ml", classlabels_int64s=[0, 1]
    )
    model = parse("(float[N, 1] x) => (int64[N] label) <int64 two = {2}> { p = Pow(x, two) }")
    model.graph.node.extend([scores, zipped])
    model.opset_import.add(domain="ai.onnx.ml", version=1)
    kind = helper.make_sequence_type_proto(
        helper.make_map_type_proto(
            TensorProto.INT64, helper.make_tensor_type_proto(TensorProto.FLOAT, None)
        )
    )
    model.graph.output.append(helper.make_value_info("odds", kind))
    assert normalized(model).model.graph.output == model.graph.output
    onnx.save(model, tmp_path / "m.onnx")
    status, _, err = command(tmp_path / "m.onnx", "--verify")
    assert status == 0, err
    assert onnx.load(tmp_path / "m.norm.onnx").graph.output == model.graph.output


def test_sequences_optionals_and_function_annotations():
    model = parse(
        "(seq(float[2]) s, optional(float[2]) o) => (seq(float[2]) t, bool h) { e = OptionalGetElement(o) n = local.f(e) t = SequenceInsert(s, n) h = OptionalHasElement(o) }",
        functions='<domain: "local", opset_import: ["" : 20], doc_string: "negates"> f (float[2] a) => (b) { b = Neg(a) }',
    )
    result = normalized(model)
    assert result.report.changes == []
    assert (result.model.graph.input, result.model.graph.output) == (
        model.graph.input,
        model.graph.output,
    )
    assert result.model.functions[0].value_info == model.functions[0].value_info
    assert result.model.functions[0].doc_string == "negates"


@pytest.mark.parametrize("emit", ["onnx", "linalg"])
def test_a_weight_file_that_the_result_does_not_need_is_still_the_inputs(emit, tmp_path, command):
    source = save_external(weighty(), tmp_path / "m.onnx", all_tensors_to_one_file=False)
    before = contents(tmp_path)
    assert command(source, "--emit", emit, "-o", tmp_path / "two")[0] == 2
    assert contents(tmp_path) == before


@pytest.mark.parametrize(
    "flags",
    [["--report", "o.onnx.data"], ["--report", "no/r.json"], ["-o", "new/"], ["-o", "x" * 300]],
)
def test_a_name_that_cannot_work_is_refused_before_anything_is_written(
    flags, earlier, command, monkeypatch
):
    monkeypatch.chdir(earlier[1].parent)
    before = contents(earlier[1].parent)
    status, _, err = command(earlier[0], "-o", "o.onnx", *flags)
    assert status == 2 and "internal" not in err
    assert contents(earlier[1].parent) == before


def test_text_that_would_lose_a_sparse_tensor_is_refused(tmp_path):
    model = parse(MIXED)
    model.graph.sparse_initializer.append(sparse("w"))
    with pytest.raises(onnx_norm.InputError, match="textproto"):
        onnx_norm.normalize(model).save(tmp_path / "m.onnxtxt")
