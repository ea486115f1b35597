"""Weights inside the model's file go around protobuf, when it is read and when it is written."""

import tracemalloc

import numpy as np
import onnx
import onnx_ir as ir
import pytest
from onnx import TensorProto, helper, numpy_helper

import onnx_norm
from onnx_norm.files import formats, wire
from onnx_norm.files.read import working_copy
from onnx_norm.files.serialize import Skeleton
from onnx_norm.files.write import write
from onnx_norm.runtimes.programs import in_onnx_runtime
from tests.files.support import assert_loads, weighty
from tests.support import floats, parse


def weight(name, seed, dtype=TensorProto.FLOAT):
    data = np.random.default_rng(seed).bytes(4096 * ir.DataType(dtype).bitwidth // 8)
    tensor = TensorProto(name=name, data_type=dtype, dims=[64, 64], raw_data=data, doc_string="doc")
    tensor.metadata_props.add(key="origin", value=name)
    return tensor


def with_weights_everywhere():
    def branch(seed):
        constant = helper.make_node("Constant", [], [f"c{seed}"], value=weight("c", seed))
        output = helper.make_tensor_value_info(f"c{seed}", TensorProto.FLOAT, [64, 64])
        return helper.make_graph([constant], "branch", [], [output], [weight(f"w{seed}", seed + 1)])

    model = parse("(bool b) => (bool y) { y = Identity(b) }")
    types = [t for t in ir.DataType if t.name not in ("STRING", "UNDEFINED")]
    model.graph.initializer.extend(weight(t.name, t, t) for t in types)
    lists = {"tensors": [weight("a", 1), weight("b", 2)], "graphs": [branch(3), branch(5)]}
    model.graph.node.extend(
        [
            helper.make_node("If", ["b"], ["z"], then_branch=branch(7), else_branch=branch(9)),
            helper.make_node("Own", ["b"], ["own"], domain="own", ints=range(2000), **lists),
        ]
    )
    default = helper.make_attribute("default", weight("default", 11))
    model.functions.append(
        helper.make_function(
            "own", "F", [], ["c12"], branch(12).node, model.opset_import, [], [default]
        )
    )
    model.opset_import.add(domain="own", version=1)
    model.training_info.add().initialization.CopyFrom(branch(14))
    return model


def test_the_file_is_what_protobuf_alone_would_write(tmp_path):
    onnx.save(model := with_weights_everywhere(), source := tmp_path / "in.onnx")
    write(Skeleton(working_copy(source)), tmp_path / "out.onnx")
    expected = Skeleton(working_copy(model)).filled()
    assert expected.graph.initializer == model.graph.initializer
    assert (tmp_path / "out.onnx").read_bytes() == expected.SerializeToString()


def test_protobuf_sees_no_weight(tmp_path):
    onnx.save(model := with_weights_everywhere(), source := tmp_path / "in.onnx")
    formats.read_proto(source, shelf := wire.Shelf())
    assert len(shelf) == len(model.graph.initializer) + 12


@pytest.mark.parametrize("size", [wire.MIN_WEIGHT_BYTES // 4, 300])
def test_a_weight_in_a_graph_that_is_a_default(size, tmp_path):
    model = parse(f"(bool b) => (float[{size}] y) {{ y = own.F(b) }}")
    model.opset_import.add(domain="own", version=1)
    branch = onnx.parser.parse_graph(f"g () => (float[{size}] z) {{ z = Identity(w) }}")
    branch.initializer.append(numpy_helper.from_array(floats(size), "w"))
    node = helper.make_node("If", ["b"], ["y"])
    for name in ("then_branch", "else_branch"):
        node.attribute.add(name=name, ref_attr_name="g", type=onnx.AttributeProto.GRAPH)
    defaults = [helper.make_attribute("g", branch)]
    model.functions.append(
        helper.make_function("own", "F", ["b"], ["y"], [node], model.opset_import, [], defaults)
    )
    onnx.save(model, source := tmp_path / "in.onnx")
    onnx_norm.normalize(source).save(result := tmp_path / "out.onnx")
    [y] = in_onnx_runtime(result)({"b": np.array(True)})
    np.testing.assert_array_equal(y, floats(size))


def test_listed_floats_are_weights_too(tmp_path):
    model = weighty()
    listed = helper.make_tensor("large", TensorProto.FLOAT, [128, 128], floats(128, 128))
    model.graph.initializer[0].CopyFrom(listed)
    onnx.save(model, source := tmp_path / "in.onnx")
    assert formats.read_proto(source, None).ByteSize() < 2000
    onnx_norm.normalize(source).save(tmp_path / "out.onnx")
    assert_loads(tmp_path / "out.onnx")


def test_memory_holds_the_weights_once(tmp_path):
    """Even if they are one tensor. Protobuf's own memory is not traced, but its bytes are."""
    model = parse("(float[1, 4096] x) => (float[1, 4096] y) { y = MatMul(x, w) }")
    model.graph.initializer.append(numpy_helper.from_array(np.ones((4096, 4096), "f4"), "w"))
    onnx.save(model, source := tmp_path / "in.onnx")
    tracemalloc.start()
    try:
        onnx_norm.normalize(source).save(tmp_path / "out.onnx")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 1.5 * source.stat().st_size
    assert onnx.load(tmp_path / "out.onnx").graph.initializer == model.graph.initializer


def test_a_result_does_not_need_its_input_file(tmp_path):
    onnx.save(weighty(), source := tmp_path / "m.onnx")
    result = onnx_norm.normalize(source)
    source.write_bytes(bytes(source.stat().st_size))
    result.save(source)
    ir.save(result.model, tmp_path / "other.onnx")
    assert_loads(source)
    assert_loads(tmp_path / "other.onnx")


@pytest.mark.parametrize("extra", [-4, 4])
def test_a_weight_of_the_wrong_length(extra, tmp_path):
    model = weighty()
    model.graph.initializer[0].raw_data = bytes(128 * 128 * 4 + extra)
    onnx.save(model, source := tmp_path / "m.onnx")
    with pytest.raises(onnx_norm.InputError, match="'large' does not have the data"):
        onnx_norm.normalize(source)


def test_damaged_files_are_judged_as_protobuf_judges_them(tmp_path):
    model = parse("(float[256] x) => (float[256] y) { y = Add(x, w) }")
    model.graph.initializer.append(numpy_helper.from_array(floats(256), "w"))
    whole, source = model.SerializeToString(), tmp_path / "m.onnx"
    start = whole.index(floats(256).tobytes())

    def parsed(data):
        try:
            return onnx.ModelProto.FromString(data)
        except Exception:
            return None

    for at in [*range(start + 1), *range(start + 1023, len(whole))]:
        changed = (whole[:at] + bytes([byte]) + whole[at + 1 :] for byte in (0, 0x4A, 0xFF))
        for data in (whole[:at], *changed):
            source.write_bytes(data)
            with source.open("rb") as file:
                found = parsed(wire.without_weights(file, shelf := wire.Shelf()))
            for tensor in found.graph.initializer if found else ():
                if kept := shelf.take(tensor.raw_data):
                    tensor.raw_data = kept
            assert found == parsed(data)
