"""Each expression in each type, exported for ONNX Runtime and compared with eager."""

import itertools

import pytest

import onnx_norm
from tests.export import expressions

pytestmark = pytest.mark.torch

# What cannot be mended, with words from the error.
UNMENDED = {
    "x // 2 [bool]": "No ONNX function found",  # The exporter has no translation.
}


def check(cases):
    """All in one export, which is most of the time."""
    import torch

    class All(torch.nn.Module):
        def forward(self, operands):
            return [
                y
                for (text, _), each in zip(cases.values(), operands, strict=True)
                for y in expressions.evaluate(text, each)
            ]

    operands = [each for _, each in cases.values()]
    actual = iter(
        onnx_norm.torch.export(All().eval(), (operands,), target="ort", verbose=False)(operands)
    )
    for name, (text, each) in cases.items():
        tolerance = 2e-2 if "f16" in name or "float16" in name else 1e-4
        for right in expressions.evaluate(text, each):
            close = tolerance * right.is_floating_point()
            torch.testing.assert_close(
                next(actual),
                right,
                rtol=close,
                atol=close,
                equal_nan=True,
                msg=lambda m, n=name: f"{n}: {m}",
            )


@pytest.mark.sweep
@pytest.mark.parametrize("text", expressions.OF_ONE_TYPE + expressions.OF_TWO_TYPES)
def test_matches_eager_in_type_and_value(text):
    cases = expressions.cases(text)
    for name in UNMENDED.keys() & cases.keys():
        with pytest.raises(Exception, match=UNMENDED[name]):
            check({name: cases.pop(name)})
    assert cases
    names = iter(cases)
    while batch := list(itertools.islice(names, 25)):
        check({name: cases[name] for name in batch})
