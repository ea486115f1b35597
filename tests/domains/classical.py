"""Cases of ai.onnx.ml."""

# fmt: off
import functools
import itertools

import numpy as np
from onnx import numpy_helper

from tests.domains import support
from tests.domains.support import RNG, codes, real

case = functools.partial(support.case, domain="ai.onnx.ml")
TRANSFORMS = ("NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO")
MODES = ("BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT", "BRANCH_EQ", "BRANCH_NEQ")


def numbers(count):
    return real(count).tolist()


def features(dtype=np.float32, missing=True):
    """Many equal a threshold."""
    x = RNG.integers(-3, 4, (40, 4)).astype(dtype)
    if missing and x.dtype.kind == "f":
        x[RNG.random(x.shape) < 0.15] = np.nan
    return x


def trees(voter, targets, *, count=4, share=1.0, positive=False, modes=MODES):
    """Ragged trees whose ids run on from tree to tree. A leaf votes for a `share` of the targets."""
    nodes, votes = [], []

    def grow(tree, depth):
        nodes.append(row := [tree, len(nodes), int(RNG.integers(4)), float(RNG.integers(-2, 3)), "LEAF", 0, 0, int(RNG.integers(2))])
        if depth and (depth > 2 or RNG.random() < 0.7):
            row[4] = str(RNG.choice(modes))
            row[6], row[5] = grow(tree, depth - 1), grow(tree, depth - 1)
        else:
            chosen = [t for t in targets if RNG.random() < share] or targets[-1:]
            votes.extend([tree, row[1], t, RNG.random() / 3 if positive else RNG.standard_normal()] for t in chosen)
        return row[1]

    for tree in range(count):
        grow(tree, 0 if tree == 2 else 4)
    names = "treeids nodeids featureids values modes truenodeids falsenodeids missing_value_tracks_true"
    found = {f"nodes_{n}": column for n, column in zip(names.split(), zip(*nodes, strict=True), strict=True)}
    names = "treeids nodeids ids weights"
    return found | {f"{voter}_{n}": column for n, column in zip(names.split(), zip(*votes, strict=True), strict=True)}


def tree_regressors():
    for aggregate, count in itertools.product(("SUM", "AVERAGE", "MIN", "MAX"), (1, 3)):
        lists = trees("target", range(count), share=0.2)
        yield case("TreeEnsembleRegressor", features(), n_targets=count, aggregate_function=aggregate, base_values=numbers(count), **lists)
    for transform, count in itertools.product(TRANSFORMS[1:], (1, 3)):
        yield case("TreeEnsembleRegressor", features(), n_targets=count, post_transform=transform, **trees("target", range(count), share=0.2))
    yield case("TreeEnsembleRegressor", features(), n_targets=1, post_transform="PROBIT", tolerance=1e-3, **trees("target", [0], count=2, positive=True))
    for mode in MODES:
        yield case("TreeEnsembleRegressor", features(), n_targets=1, **trees("target", [0], modes=[mode]))
    lists = trees("target", [0])
    for name in ("nodes_values", "target_weights"):  # In float, these would equal the features.
        lists[f"{name}_as_tensor"] = numpy_helper.from_array(np.array(lists.pop(name)) + 1e-12)
    yield case("TreeEnsembleRegressor", features(np.float64), n_targets=1, version=3, in_tosa=False, **lists)


def tree_classifiers():
    def classifier(labels, lists, x=None, **attributes):
        return case("TreeEnsembleClassifier", features() if x is None else x, classlabels_int64s=labels, results=2, **lists, **attributes)

    for transform in TRANSFORMS:
        yield classifier([7, 3, 5], trees("class", range(3), share=0.2, count=2), post_transform=transform)
        for positive, base in itertools.product((False, True), ({}, {"base_values": [-0.2]})):
            yield classifier([7, 3], trees("class", [0], positive=positive), post_transform=transform, **base)
    for dtype in ("i4", "i8"):
        yield classifier([7, 3, 5], trees("class", range(3)), features(dtype), base_values=numbers(3))
    for targets, positive, transform in itertools.product(([1], [0, 1]), (False, True), ("NONE", "LOGISTIC")):
        yield classifier([7, 3], trees("class", targets, positive=positive), post_transform=transform)


def tree_ensembles():
    def tensor(elements, dtype):
        return numpy_helper.from_array(np.array(elements, dtype))

    for (aggregate, transform), dtype in zip(itertools.product(range(4), (0, 2)), itertools.cycle(("f4", "f4", "f8")), strict=False):
        yield case(
            "TreeEnsemble",
            features(dtype),
            version=5,
            opset=21,
            in_tosa=dtype == "f4",
            n_targets=2,
            aggregate_function=aggregate,
            post_transform=transform,
            tree_roots=[0, 3],
            nodes_featureids=[0, 1, 2, 3, 0],
            nodes_splits=tensor([0, 0, 1, -1, 0], dtype),
            nodes_modes=tensor([1, 6, 5, 2, 6], "u1"),
            membership_values=tensor([2, -3, 1, 0, -1, np.nan, 3, np.nan], dtype),
            nodes_missing_value_tracks_true=[1, aggregate % 2, 0, 0, 0],
            nodes_truenodeids=[1, 0, 2, 4, 5],
            nodes_trueleafs=[0, 1, 1, 0, 1],
            nodes_falsenodeids=[2, 1, 3, 4, 6],
            nodes_falseleafs=[0, 1, 1, 1, 1],
            leaf_targetids=[0, 1, 0, 1, 0, 0, 1],
            leaf_weights=tensor(numbers(7), dtype),
        )


def linear_models():
    for transform, count in itertools.product(TRANSFORMS, (1, 3)):
        lists = {"coefficients": numbers(4 * count), "intercepts": numbers(count), "post_transform": transform}
        yield case("LinearRegressor", real(9, 4), targets=count, **lists)
        yield case("LinearClassifier", real(9, 4), classlabels_ints=[7, 3, 5][: max(count, 2)], results=2, **lists)
    yield case("LinearRegressor", real(4), coefficients=numbers(4))
    yield case("LinearClassifier", features("i4"), coefficients=numbers(8), intercepts=numbers(2), classlabels_ints=[7, 3], results=2)


def machines():
    kernels = [{"kernel_type": kind, "kernel_params": [0.3, 0.5, 3.0]} for kind in ("LINEAR", "POLY", "RBF", "SIGMOID")]
    for kernel in kernels:
        yield case("SVMRegressor", real(9, 4), n_supports=5, support_vectors=numbers(20), coefficients=numbers(5), rho=[0.2], **kernel)
    for extra in ({}, {"one_class": 1}, {"post_transform": "LOGISTIC"}, {"post_transform": "PROBIT"}):
        yield case("SVMRegressor", real(9, 4), coefficients=numbers(4), rho=[0.2], **kernels[2], **extra)
    for (classes, has_odds), kernel in zip(itertools.product((2, 3, 4), (False, True)), itertools.cycle(kernels), strict=False):
        counts, pairs = [2, 3, 1, 2][:classes], classes * (classes - 1) // 2
        lists = {"support_vectors": numbers(4 * sum(counts)), "coefficients": numbers((classes - 1) * sum(counts)), "rho": numbers(pairs)}
        lists |= {"prob_a": numbers(pairs), "prob_b": numbers(pairs)} if has_odds else {}
        for transform in ("NONE", "LOGISTIC"):
            yield case("SVMClassifier", real(20, 4), classlabels_ints=[7, 3, 5, 1][:classes], vectors_per_class=counts, post_transform=transform, results=2, tolerance=1e-4, **lists, **kernel)
    yield case("SVMClassifier", features(), classlabels_ints=[7, 3, 5, 1], vectors_per_class=counts, results=2, tolerance=1e-4, first_compared=1, **lists, **kernels[0])
    for classes in (2, 3):
        yield case("SVMClassifier", real(20, 4), classlabels_ints=[7, 3, 5][:classes], coefficients=numbers(4 * classes), rho=[0.2], results=2, **kernels[0])


def preprocessing():
    for dtype, count in (("f4", 4), ("i4", 1), ("f8", 4)):
        yield case("Scaler", features(dtype), offset=numbers(count), scale=numbers(count), in_tosa=dtype != "f8")
    for count in (1, 4, 3):
        yield case("Imputer", features(), imputed_value_floats=numbers(count), replaced_value_float=np.nan)
    yield case("Imputer", features(), imputed_value_floats=numbers(4))
    yield case("Imputer", np.float32([0, 3]), imputed_value_floats=[5.0, 6.0, 7.0])
    yield case("Imputer", features("i8"), imputed_value_int64s=[9, 8, 7, 6], replaced_value_int64=-1)
    rows = np.float32([[0, 0, 0], [-1, -2, -4], [1, -3, 2], [-1, 0, -2]])
    for norm in ("MAX", "L1", "L2"):
        yield case("Normalizer", rows, norm=norm)
        yield case("Normalizer", np.int32([3, -5, 1]), norm=norm)
    yield case("Binarizer", features(missing=False), threshold=1.0)
    for dtype in ("i4", "f8"):
        x = features(dtype, missing=False)
        yield case("Binarizer", x, threshold=-0.5, answers=[(x > -0.5).astype(dtype)], in_tosa=dtype != "f8")
    for shape in ((5,), (3, 5), (2, 3, 5)):
        yield case("ArrayFeatureExtractor", real(*shape), np.int64([[4, 0], [1, 1]]))
    yield case("FeatureVectorizer", real(3, 2), real(3, 2, 2), real(3, 1), inputdimensions=[2, 3, 2])
    yield case("FeatureVectorizer", np.int32([1, 2]), np.int32([3]), inputdimensions=[2, 1])


def encoders():
    yield case("OneHotEncoder", features("i8"), cats_int64s=[2, -1, 0])
    yield case("OneHotEncoder", features(missing=False) / 2, cats_int64s=[1, -1, 0], zeros=0)
    yield case("OneHotEncoder", np.int64([1, 0, 5]), cats_int64s=[1, 1, 0])
    keys = RNG.permutation(60)[:37].tolist()
    for version in (2, 4):
        yield case("LabelEncoder", codes("i8", 9, 9, within=(-2, 62)), keys_int64s=keys, values_floats=numbers(37), default_float=0.5, version=version)
        yield case("LabelEncoder", features(), keys_floats=[1.0, np.nan, -2.0, 1.0], values_int64s=[5, 6, 7, 8], version=version)
    lists = {"keys_tensor": [2.0, -1.0], "values_tensor": [0.1, 0.2], "default_tensor": [0.3]}
    yield case("LabelEncoder", features("f8"), version=4, in_tosa=False, **{name: numpy_helper.from_array(np.array(x)) for name, x in lists.items()})


FAMILIES = (tree_regressors, tree_classifiers, tree_ensembles, linear_models, machines, preprocessing, encoders)
