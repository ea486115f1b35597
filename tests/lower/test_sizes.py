"""Symbolic sizes against plain integers."""

import math
import operator

from hypothesis import assume, given, settings
from hypothesis import strategies as st

from lowering.core import sizes

SYMBOLS = [sizes.symbol(0), sizes.symbol(1), sizes.symbol(2, low=-50, high=50)]
OPERATIONS = {
    "add": (operator.add, operator.add),
    "sub": (operator.sub, operator.sub),
    "mul": (operator.mul, operator.mul),
    "floordiv": (operator.floordiv, operator.floordiv),
    "min": (sizes.minimum, min),
    "max": (sizes.maximum, max),
    "less": (sizes.less, operator.lt),
    "equal": (sizes.equal, operator.eq),
}
TREES = st.recursive(
    st.integers(-4, 4) | st.sampled_from(SYMBOLS),
    lambda inner: st.tuples(st.sampled_from(list(OPERATIONS)), inner, inner),
    max_leaves=7,
)


def both(tree, known):
    """The tree as a Size and as a number."""
    if not isinstance(tree, tuple):
        return tree, known.get(tree, tree)
    (a, x), (b, y) = both(tree[1], known), both(tree[2], known)
    assume(tree[0] != "floordiv" or y != 0)
    symbolic, plain = OPERATIONS[tree[0]]
    return symbolic(a, b), plain(x, y)


def evaluate(dim, known):
    def atom_value(atom):
        if atom.op == "symbol":
            return known[sizes.of_atom(atom)]
        return OPERATIONS[atom.op][1](*(evaluate(operand, known) for operand in atom.operands))

    if isinstance(dim, int):
        return dim
    return sum(c * math.prod(map(atom_value, atoms)) for atoms, c in dim.terms)


@settings(max_examples=1000)
@given(TREES, st.integers(0, 9), st.integers(0, 9), st.integers(-50, 50))
def test_simplification_keeps_the_value_and_the_bounds_hold(tree, a, b, c):
    known = dict(zip(SYMBOLS, (a, b, c), strict=True))
    dim, number = both(tree, known)
    low, high = sizes.bounds(dim)
    assert evaluate(dim, known) == number
    assert low <= number <= high


def test_products_cancel():
    batch, length, _ = SYMBOLS
    assert batch * 4 * length // batch == 4 * length
    assert sizes.minimum(sizes.INT64_MAX, batch * length) == batch * length


def test_the_least_int64_is_below_its_neighbour():
    anything = sizes.symbol(0, sizes.INT64_MIN)
    assert sizes.maximum(anything, -sizes.INT64_MAX) is not anything
