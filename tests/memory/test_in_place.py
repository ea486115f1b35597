"""Outputs in the buffers of inputs, and the call that takes arrays of pointers."""

import numpy as np
import onnx
import pytest

import onnx_norm
from onnx_norm.runtimes.programs import in_engine
from tests.memory.support import memory_file
from tests.memory.test_object import STRICT, call
from tests.support import assert_same, floats, parse, quick_share, run_ort
from tests.tools import needs

PORTS = "float[3, N, 5] past, float[3, 2, 5] x"
GRAPHS = {
    "appended": "present = Concat<axis = 1>(past, x) y = Neg(x)",
    "prepended": "present = Concat<axis = 1>(x, past) y = Neg(x)",
    "transposed": "present = Transpose<perm = [2, 1, 0]>(past) y = Neg(x)",
    "read_later": "present = Neg(x) t = Concat<axis = 1>(present, past) y = Exp(t)",
    "read_first": "y = Softmax<axis = 1>(past) present = Transpose<perm = [1, 0, 2]>(y)",
    "also_returned": "present = Exp(past) y = Identity(past)",
    "unchanged": "present = Identity(past) y = Abs(past)",
    "scattered": "present = ScatterElements<axis = 1>(past, at, x) y = Neg(x)",
    "scattered_and_read": "present = ScatterElements<axis = 1>(past, at, x) y = Sub(present, past)",
}


def model_of(name):
    model = parse(f"({PORTS}) => (float[?, ?, ?] present, float[?, ?, ?] y) {{ {GRAPHS[name]} }}")
    at = np.broadcast_to(np.int64([[3], [0]]), (3, 2, 5))
    model.graph.initializer.append(onnx.numpy_helper.from_array(at, "at"))
    return model


def lowered_of(name, to, is_bounded, **keywords):
    sizes = {"ranges": {"N": (4, 9)}} if is_bounded else {"dims": {"N": 7}}
    return onnx_norm.lower(model_of(name), to, in_place={"present": "past"}, **sizes, **keywords)


FEEDS = {"past": floats(3, 7, 5), "x": floats(3, 2, 5)}


@pytest.mark.parametrize("name", GRAPHS)
@pytest.mark.parametrize(
    "way",
    quick_share([("object", True), ("object", False), ("memref", True), ("memref", False)], 3),
)
def test_one_buffer_for_both(name, way):
    """The runner passes one."""
    assert_same(in_engine(lowered_of(name, *way))(FEEDS), run_ort(model_of(name), **FEEDS))


@pytest.mark.parametrize("name", ["transposed", "read_later"])
def test_with_pins_and_dma(name, tmp_path):
    memory = memory_file(tmp_path, "dma", operators=["Neg", "Transpose"])
    lowered = lowered_of(name, "memref", False, memory=memory)
    assert_same(in_engine(lowered)(FEEDS), run_ort(model_of(name), **FEEDS))


@pytest.mark.parametrize("name", ["read_first", "scattered"])
def test_no_copy_where_the_order_allows(name):
    apart = onnx_norm.lower(model_of(name), "object", dims={"N": 7})
    assert lowered_of(name, "object", False).report.memory == apart.report.memory


PROGRAM = """
#include <stdio.h>
#include <string.h>
#include "m.h"
int main(void) {
    static float past[3 * 11 * 5], x[30], apart[3 * 11 * 5], y[30];
    static double arena[M_ARENA_BYTES / 8 + 1];
    int64_t sizes[] = {7}, result_sizes[m_count_of_result_sizes];
    void *inputs[] = {past, x}, *outputs[] = {apart, y}, *arenas[] = {arena};
    const onnx_norm_port *port = m_outputs;
    printf("%s %s %d ", port->name, port->type, (int)port->max_bytes);
    printf("%s %s ", m_inputs[port->in_place_of].name, m_sizes[m_inputs[0].entries[1]].name);
    printf("%d %d ", (int)m_sizes[0].max, m_inputs[m_count_of_inputs].name == 0);
    for (int n = 0; n < 105; n++) past[n] = (float)n;
    for (int n = 0; n < 30; n++) x[n] = (float)-n;
    if (m_run(inputs, sizes, outputs, result_sizes, arenas)) return 1;
    outputs[0] = past;
    if (m_run(inputs, sizes, outputs, result_sizes, arenas)) return 2;
    int count = 1;
    for (int n = 0; n < port->rank; n++) {
        count *= (int)(port->entries[n] < 0 ? port->max_shape[n] : result_sizes[port->entries[n]]);
    }
    if (memcmp(past, apart, (size_t)count * sizeof *past)) return 3;
    for (int n = 0; n < count; n++) printf("%g ", past[n]);
    return 0;
}"""


@pytest.mark.parametrize(
    ("name", "compiler", "size"), [("appended", "gcc", "660"), ("scattered", "g++", "540")]
)
def test_from_c_with_arrays_of_pointers(name, compiler, size, tmp_path):
    lowered_of(name, "object", True).save(tmp_path / "m.o")
    (tmp_path / "main.c").write_text(PROGRAM)
    call(needs(compiler), *STRICT, "main.c", "m.o", "-lm", "-o", "main", folder=tmp_path)
    words = call("./main", folder=tmp_path).split()
    assert words[:7] == ["present", "float", size, "past", "N", "9", "1"]
    past, x = np.arange(105, dtype="f").reshape(3, 7, 5), -np.arange(30, dtype="f").reshape(3, 2, 5)
    assert np.array_equal(np.float32(words[7:]), run_ort(model_of(name), past=past, x=x)[0].ravel())


@pytest.mark.parametrize("entry", ["inputs", "sizes"])
def test_a_function_with_a_parameters_name_and_no_inputs(entry, tmp_path):
    model = parse("() => (float y) { y = Constant<value_float = 2.0>() }")
    onnx_norm.lower(model, "object", entry=entry).save(tmp_path / "m.o")
    (tmp_path / "main.c").write_text(
        f"""#include "m.h"
        int main(void) {{ float y; double a; void *results[] = {{&y}}, *rooms[] = {{&a}};
        return {entry}_run(0, 0, results, 0, rooms) || y != 2; }}"""
    )
    call(needs("gcc"), *STRICT, "main.c", "m.o", "-lm", "-o", "main", folder=tmp_path)
    assert call("./main", folder=tmp_path) == ""


@pytest.mark.parametrize(
    ("stated", "message"),
    [
        ({"other": "past"}, "no output's name starts with 'other'"),
        ({"new": "old"}, "there is no input 'old.1' for the output 'new.1'"),
        ({"new.1": "i"}, "'new.1' and 'i' are float and int32"),
        ({"new.0": "old.0", "new.1": "old.0"}, "gives the input 'old.0' two outputs"),
        ({"new.0": 3}, "in_place needs names"),
    ],
)
def test_pairs_that_cannot_be(stated, message):
    model = parse("""(float[2] "old.0", int32[2] i) => (float[2] "new.0", float[2] "new.1") {
        "new.0" = Neg("old.0") "new.1" = Cast<to = 1>(i) }""")
    with pytest.raises(onnx_norm.InputError, match=message):
        onnx_norm.lower(model, "object", in_place=stated)
