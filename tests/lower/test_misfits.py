"""Operands that do not fit, where ONNX Runtime too reports an error."""

import numpy as np
import pytest

from onnx_norm import RefusedError
from onnx_norm.runtimes.programs import ProgramError
from tests.lower.support import ints, one_node
from tests.support import floats, run_jit, run_ort


@pytest.mark.parametrize(
    ("op", "operands", "attributes"),
    [
        ("ScatterElements", [floats(3, 3), np.int64([[1, 2]]), floats(2, 2)], {}),
        ("LayerNormalization", [floats(2, 1), floats(3)], {}),
        ("InstanceNormalization", [floats(2, 1, 2), *[floats(3)] * 2], {}),
        ("BatchNormalization", [floats(2, 1, 2), *[floats(3)] * 4], {}),
        ("Split", [floats(4), ints(1, 3)], {}),
        ("Conv", [floats(1, 1, 4), floats(1, 1, 2)], {"kernel_shape": [3]}),
    ],
)
def test_misfit_is_an_error(op, operands, attributes):
    model, feeds = one_node(op, operands, attributes, 22, 1, dynamic=True)
    model.graph.output[0].type.CopyFrom(model.graph.input[0].type)
    with pytest.raises(ProgramError):
        run_ort(model, **feeds)
    with pytest.raises((ProgramError, RefusedError), match=r"shape|each result"):
        run_jit(model, **feeds)
