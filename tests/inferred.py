"""What the normalizer takes for known of a generated model, held against a real run."""

import copy

import numpy as np
import onnx
import onnx_ir as ir

from onnx_norm.analysis.facts import Facts
from tests.support import run_ort

_CONTAINERS = ("Sequence", "Optional", "SplitToSequence")


def false_facts(case):
    """Returns a line for each false size or constant, with the inputs fed and then stored."""
    values = _all_values(case)
    stored = copy.deepcopy(case.model)
    del stored.graph.input[:]
    stored.graph.initializer.extend(
        onnx.numpy_helper.from_array(x, n) for n, x in case.feeds.items()
    )
    return [line for model in (case.model, stored) for line in _false(model, values, case.dims)]


def _all_values(case):
    model = copy.deepcopy(case.reference)
    names = [
        name
        for node in model.graph.node
        if node.op_type
        in ("SequenceAt", "SequenceLength", "OptionalGetElement", "OptionalHasElement")
        or not node.op_type.startswith(_CONTAINERS)
        for name in node.output
    ]
    del model.graph.output[:], model.graph.value_info[:]
    model.graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, filter(None, names)))
    results = zip(filter(None, names), run_ort(model, **case.feeds), strict=True)
    return {name: y for name, y in results if isinstance(y, np.ndarray)}  # An If can give a list.


def _false(proto, values, dims):
    """Only the first, since the others follow from it."""
    model = ir.from_proto(proto)
    facts = Facts.of(model)
    for node in model.graph:
        for value in (y for y in node.outputs if y.name in values):
            true = values[value.name]
            value.type = ir.TensorType(ir.DataType.from_numpy(true.dtype))
            if (shape := facts.shape(value)) is not None:
                sizes = [n if isinstance(n, int) else dims.get(n.value) for n in shape]
                pairs = zip(sizes, true.shape, strict=False)
                if len(sizes) != true.ndim or any(n not in (None, m) for n, m in pairs):
                    yield f"{node.op_type} gives {list(true.shape)}, not {shape}"
                    return
            if (known := facts.constant(value)) is not None and not _agree(known, true):
                yield f"{node.op_type} gives {true}, not {known}"
                return


def _agree(known, true):
    if known.shape != true.shape or true.dtype.kind != "f":
        return np.array_equal(known, true)
    return np.allclose(known, true, 1e-3, 1e-5, equal_nan=True)
