"""The strings that nodes and tensors list, and the integers that take their place."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
import onnx_ir as ir

from onnx_norm.passes.repair.strings.groups import CLASSIFIERS, is_two_way

# For each side of a node: the attributes that may list strings, and what lists integers instead.
_READ = {"cats_strings": "cats_int64s", "keys_strings": "keys_int64s", "keys_tensor": "keys_int64s"}
_GIVEN = {"values_strings": "values_int64s", "values_tensor": "values_int64s"}
_DEFAULT_STRING = "_Unused"


class Names:
    """Numbers strings in the order in which they are first met."""

    def __init__(self) -> None:
        self.indices: dict[str, int] = {}

    def number(self, strings: Iterable[str]) -> list[int]:
        return [self.indices.setdefault(each, len(self.indices)) for each in strings]

    def numbered(self, tensor: ir.TensorProtocol) -> ir.TensorProtocol:
        indices = np.array(self.number(elements(tensor)), np.int64)
        return ir.tensor(indices.reshape(tensor.shape.numpy()), name=tensor.name)


def listed(attribute: ir.Attr) -> list[str]:
    """The strings of an attribute that has one, a list or a tensor of them."""
    if attribute.type == ir.AttributeType.TENSOR:
        return elements(attribute.value)
    is_one = attribute.type == ir.AttributeType.STRING
    return [*map(text, [attribute.value] if is_one else attribute.value)]


def text(string: str | bytes) -> str:
    """Bytes that are no UTF-8 stay distinct, as lone surrogates."""
    return string.decode(errors="surrogateescape") if isinstance(string, bytes) else str(string)


def number_keys(node: ir.Node, names: Names) -> None:
    """Makes an encoder look indices up."""
    if is_two_way(node):
        _as_label_encoder(node, reads_strings=True)
    for old in _READ.keys() & node.attributes.keys():
        _set_integers(node, _READ[old], names.number(listed(node.attributes.pop(old))))


def number_values(node: ir.Node, names: Names) -> None:
    """Makes an encoder or a Constant give indices."""
    attributes = node.attributes
    if node.op_type == "Constant":
        [old] = attributes.values()
        indices = np.array(names.number(listed(old)), np.int64)
        shapes = {"value_string": (), "value_strings": (-1,)}
        shape = shapes[old.name] if old.name in shapes else old.value.shape.numpy()
        attributes.clear()
        attributes.add(ir.AttrTensor("value", ir.tensor(indices.reshape(shape))))
        return
    if is_two_way(node):
        _as_label_encoder(node, reads_strings=False)
    for name in _GIVEN.keys() & attributes.keys():
        _set_integers(node, _GIVEN[name], names.number(listed(attributes.pop(name))))
    defaults = [attributes.pop(name, None) for name in ("default_tensor", "default_string")]
    strings = [each for default in filter(None, defaults) for each in listed(default)]
    [index] = names.number(strings[:1] or [_DEFAULT_STRING])
    attributes.add(ir.AttrInt64("default_int64", index))


def number_classes(node: ir.Node, names: Names) -> list[int]:
    """Makes a classifier give its class's position, and returns each position's index.

    ONNX Runtime gives 0 or 1 for some pairs of integer labels, whatever they are.
    """
    labels = listed(node.attributes.pop("classlabels_strings"))
    _set_integers(node, CLASSIFIERS[node.op_type], range(len(labels)))
    if node.op_type == "LinearClassifier" and len(labels) != 2:
        if len(node.attributes.get_floats("intercepts", ())) == 1:
            labels = ["0", "1"]  # As ONNX Runtime names the two sides of a lone score.
    return names.number(labels)


def _as_label_encoder(node: ir.Node, *, reads_strings: bool) -> None:
    """From a CategoryMapper or a LabelEncoder-1, in which the last of equal keys counts."""
    attributes = node.attributes
    strings = listed(
        attributes.pop("cats_strings" if "cats_strings" in attributes else "classes_strings")
    )
    numbers = (
        attributes.pop("cats_int64s").value if "cats_int64s" in attributes else range(len(strings))
    )
    if reads_strings:
        by_string = dict(zip(strings, numbers, strict=False))
        attributes.add(ir.AttrStrings("keys_strings", list(by_string)))
        _set_integers(node, "values_int64s", by_string.values())
    else:
        by_number = dict(zip(numbers, strings, strict=False))
        _set_integers(node, "keys_int64s", by_number)
        attributes.add(ir.AttrStrings("values_strings", list(by_number.values())))
    node.op_type = "LabelEncoder"


def _set_integers(node: ir.Node, name: str, integers: Iterable[int]) -> None:
    node.attributes.add(ir.AttrInt64s(name, list(integers)))


def elements(tensor: ir.TensorProtocol) -> list[str]:
    if isinstance(tensor, ir.StringTensor):  # Its array would lose zero bytes at the ends.
        return [*map(text, tensor.string_data())]
    return [*map(text, tensor.numpy().ravel().tolist())]
