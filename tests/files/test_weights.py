import os
import resource
import shutil
import subprocess
import sys

import numpy as np
import onnx
import onnx_ir as ir
import pytest

import onnx_norm
from onnx_norm.files import formats, weights
from tests.files.support import assert_loads, contents, save_external, weighty
from tests.support import codes, floats, parse
from tests.tools import needs


@pytest.fixture
def source(tmp_path):
    return save_external(weighty(), tmp_path / "in" / "m.onnx")


def test_beside_the_input_weights_are_shared_and_never_read(source, command, monkeypatch):
    read, chunks = [], weights.FileTensor.chunks
    monkeypatch.setattr(
        weights.FileTensor, "chunks", lambda self: read.append(self.name) or chunks(self)
    )
    status, _, err = command(source)
    assert status == 0 and "shares the input's weights in m.onnx.data" in err
    assert set(read) == {"two", "flat"}
    assert sorted(contents(source.parent)) == ["m.norm.onnx", "m.onnx", "m.onnx.data"]
    assert_loads(source.with_name("m.norm.onnx"))


@pytest.mark.parametrize("load", [str, ir.load], ids=["path", "ir"])
@pytest.mark.parametrize("layout", [{}, {"all_tensors_to_one_file": False}], ids=["one", "each"])
def test_elsewhere_they_are_copied(layout, load, tmp_path):
    source = save_external(weighty(), tmp_path / "in" / "m.onnx", **layout)
    result = onnx_norm.normalize(load(source))
    result.save(tmp_path / "out.onnx")
    assert codes(result.report.warnings) == ["weights"]
    shutil.rmtree(source.parent)
    assert_loads(tmp_path / "out.onnx")


def test_shards_in_a_subfolder(tmp_path, command):
    model = weighty()
    (tmp_path / "shards").mkdir()
    for index, tensor in enumerate(model.graph.initializer):
        onnx.external_data_helper.set_external_data(
            tensor, f"shards/{index % 2}.bin", checksum="abc"
        )
    onnx.save(model, tmp_path / "m.onnx")
    assert command(tmp_path / "m.onnx")[0] == 0
    assert_loads(tmp_path / "m.norm.onnx")


def test_a_checksum_stays_with_a_shared_file(source):
    model = onnx.load(source, load_external_data=False)
    model.graph.initializer[0].external_data.add(key="checksum", value="abc")
    source.write_bytes(model.SerializeToString())
    onnx_norm.normalize(source).save(source.with_name("out.onnx"))
    kept = onnx.load(source.with_name("out.onnx"), load_external_data=False).graph.initializer[0]
    assert kept == model.graph.initializer[0]


def test_a_hugging_face_cache(source, tmp_path, command):
    repo = tmp_path / "models--a--b"
    snapshot = repo / "snapshots" / "0123" / "onnx"
    snapshot.mkdir(parents=True)
    (repo / "blobs").mkdir()
    for blob, file in enumerate(source.parent.iterdir()):
        file.rename(repo / "blobs" / str(blob))
        (snapshot / file.name).symlink_to(f"../../../blobs/{blob}")
    assert command(snapshot / "m.onnx", "--verify")[0] == 0
    assert_loads(snapshot / "m.norm.onnx")
    assert command(snapshot / "m.onnx", "--emit", "linalg", "--verify")[0] == 0


def link_into(source, store, model_name, weights_name):
    for file, name in ((source, model_name), (source.with_name("m.onnx.data"), weights_name)):
        (store / name).parent.mkdir(parents=True, exist_ok=True)
        file.symlink_to(file.rename(store / name))


@pytest.mark.parametrize("names", [("a-m", "b-w"), ("m", "deeper/w"), ("md5/0a/m", "md5/f3/w")])
def test_a_model_and_weights_that_are_links_into_one_store(
    names, source, tmp_path_factory, command
):
    link_into(source, tmp_path_factory.mktemp("store"), *names)
    assert command(source, "--verify")[0] == 0
    assert_loads(source.with_name("m.norm.onnx"))
    assert command(source, "--emit", "linalg", "--verify")[0] == 0


@pytest.mark.parametrize("names", [("a/m", "b/w"), ("a/m", "w"), ("a/0a/m", "b/f3/w")])
def test_links_into_two_stores(names, source, tmp_path_factory, command):
    link_into(source, tmp_path_factory.mktemp("stores"), *names)
    status, _, err = command(source)
    assert status == 2 and "outside the model's folder" in err


def test_a_hard_linked_weight_file_is_not_shared(source, tmp_path, command):
    os.link(source.with_name("m.onnx.data"), tmp_path / "other")
    assert command(source)[0] == 0
    assert_loads(source.with_name("m.norm.onnx"))


def test_a_model_that_would_be_too_large_moves_its_weights_out(tmp_path, monkeypatch):
    monkeypatch.setattr(formats, "MAX_PROTOBUF_BYTES", 50_000)
    onnx_norm.normalize(weighty()).save(tmp_path / "m.onnx")
    assert sorted(contents(tmp_path)) == ["m.onnx", "m.onnx.data"]
    assert_loads(tmp_path / "m.onnx")


def test_writing_again_reuses_equal_weights_and_removes_no_others(tmp_path):
    (tmp_path / "out").mkdir()
    seen = []
    for step, seed in enumerate((0, 0, 1)):
        onnx_norm.normalize(save_external(weighty(seed), tmp_path / str(step) / "m.onnx")).save(
            tmp_path / "out" / "o.onnx"
        )
        assert_loads(tmp_path / "out" / "o.onnx", seed)
        seen.append(contents(tmp_path / "out"))
    assert seen[0] == seen[1] and seen[2]["o.onnx.data"] == seen[0]["o.onnx.data"]


def test_more_files_than_descriptors(tmp_path):
    count, size = 400, 8192
    nodes = " ".join(f"v{i + 1} = Add(v{i}, w{i})" for i in range(count))
    model = parse(f"(float[{size}] v0) => (float[{size}] v{count}) {{ {nodes} }}")
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(floats(size), f"w{i}") for i in range(count)
    )
    path = save_external(model, tmp_path / "in" / "m.onnx", all_tensors_to_one_file=False)
    for flags in (["-o", tmp_path / "o.onnx"], ["--emit", "linalg", "-o", tmp_path / "o.mlirbc"]):
        subprocess.run(
            [sys.executable, "-m", "onnx_norm", path, *flags],
            check=True,
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256)),
        )
    assert (tmp_path / "o.mlirbc").stat().st_size > count * size * 4


def test_large_weights_are_resources(source, tmp_path):
    lowered = onnx_norm.lower(source)
    assert "dense_resource<weight_large>" in str(lowered)
    assert onnx_norm.verify(source, lowered)
    lowered.save(tmp_path / "m.mlir")
    subprocess.run([needs("mlir-opt-22"), tmp_path / "m.mlir"], check=True, capture_output=True)


def test_a_weight_at_an_odd_offset(source):
    model, data = onnx.load(source, load_external_data=False), source.with_name("m.onnx.data")
    data.write_bytes(b"\0" + data.read_bytes())
    for entry in (e for t in model.graph.initializer for e in t.external_data if e.key == "offset"):
        entry.value = str(int(entry.value) + 1)
    source.write_bytes(model.SerializeToString())
    assert onnx_norm.verify(source, onnx_norm.lower(source))


def test_weights_as_arguments(source):
    lowered = onnx_norm.lower(source, weights="arguments")
    assert list(lowered.weight_arguments) == ["large"]
    assert 'onnx.weight_file = "m.onnx.data", onnx.weight_offset = 0' in str(lowered)
    assert len(str(lowered)) < 10_000
    assert onnx_norm.verify(source, lowered)


def test_a_large_mask_is_stored_as_bytes():
    model = parse("(float[40000] x) => (float[40000] y) { n = Neg(x) y = Where(m, x, n) }")
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.arange(40000) % 3 == 0, "m"))
    assert onnx_norm.verify(model, onnx_norm.lower(model))


def test_a_proto_keeps_the_folder_that_it_was_normalized_in(source, tmp_path, monkeypatch):
    other = save_external(weighty(1), tmp_path / "other" / "m.onnx")
    monkeypatch.chdir(source.parent)
    result = onnx_norm.normalize(onnx.load(source, load_external_data=False))
    assert result.model.graph.node
    monkeypatch.chdir(other.parent)
    result.save(tmp_path / "o.onnx")
    assert_loads(tmp_path / "o.onnx")


@pytest.mark.parametrize("load", [str, ir.load], ids=["path", "ir"])
def test_tensors_in_attributes_of_every_kind(load, tmp_path):
    model = parse(
        "(float[300] x) => (float[300] y) <float[300] u> { t = local.f(x) u = local.Mystery(t) y = Add(u, w) }",
        functions='<domain: "local", opset_import: ["" : 20]> f (a) => (b) { c = Constant<value: tensor = @v>() b = Add(a, c) }',
    )
    tensors = [
        onnx.numpy_helper.from_array(floats(300, seed=i), name) for i, name in enumerate("wvk")
    ]
    for tensor in tensors:
        (tmp_path / "in").mkdir(exist_ok=True)
        (tmp_path / "in" / tensor.name).write_bytes(tensor.raw_data)
        onnx.external_data_helper.set_external_data(tensor, tensor.name)
        tensor.ClearField("raw_data")
    model.graph.initializer.append(tensors[0])
    model.functions[0].attribute_proto.append(onnx.helper.make_attribute("v", tensors[1]))
    model.graph.node[1].attribute.append(onnx.helper.make_attribute("k", tensors[2:]))
    (tmp_path / "in" / "m.onnx").write_bytes(model.SerializeToString())
    onnx_norm.normalize(load(tmp_path / "in" / "m.onnx")).save(tmp_path / "o.onnx")
    data = (tmp_path / "o.onnx.data").read_bytes()
    assert all(floats(300, seed=i).tobytes() in data for i in range(3))
