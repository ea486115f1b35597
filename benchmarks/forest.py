"""The time to lower a forest of 500 full trees of depth 12. Run `python -m benchmarks.forest`."""

from __future__ import annotations

import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper

from benchmarks import scale

TREES, DEPTH, FEATURES = 500, 12, 100


def forest() -> onnx.ModelProto:
    rng, size = np.random.default_rng(0), 2 ** (DEPTH + 1) - 1
    trees, ids = np.divmod(np.arange(TREES * size), size)
    is_leaf = ids >= size // 2
    lists = {
        "nodes_treeids": trees,
        "nodes_nodeids": ids,
        "nodes_featureids": rng.integers(0, FEATURES, len(ids)),
        "nodes_values": rng.standard_normal(len(ids)),
        "nodes_modes": np.where(is_leaf, b"LEAF", b"BRANCH_LEQ"),
        "nodes_truenodeids": np.where(is_leaf, 0, 2 * ids + 1),
        "nodes_falsenodeids": np.where(is_leaf, 0, 2 * ids + 2),
        "nodes_hitrates": np.ones(len(ids)),
        "nodes_missing_value_tracks_true": np.zeros_like(ids),
        "target_treeids": trees[is_leaf],
        "target_nodeids": ids[is_leaf],
        "target_ids": np.zeros_like(ids[is_leaf]),
        "target_weights": rng.standard_normal(is_leaf.sum()),
    }
    attributes = {name: column.tolist() for name, column in lists.items()}
    node = helper.make_node(
        "TreeEnsembleRegressor", ["x"], ["y"], domain="ai.onnx.ml", n_targets=1, **attributes
    )
    x = helper.make_tensor_value_info("x", TensorProto.FLOAT, ["batch", FEATURES])
    y = helper.make_tensor_value_info("y", TensorProto.FLOAT, ["batch", 1])
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("ai.onnx.ml", 3)]
    graph = helper.make_graph([node], "forest", [x], [y])
    return helper.make_model(graph, opset_imports=opsets, ir_version=9)


def main() -> None:
    print("| To | CPU seconds | Peak MiB |\n| --- | --- | --- |")
    with tempfile.TemporaryDirectory() as folder:
        onnx.save(forest(), path := Path(folder, "forest.onnx"))
        for flags in (["--emit", "linalg"], ["--emit", "tosa", "--dim", "batch=8"]):
            command = [sys.executable, "-m", "onnx_norm", str(path), *flags]
            best = min(scale.measure(command) for _ in range(3))
            print(f"| {flags[1]} | {scale.cells(best)} |", flush=True)


if __name__ == "__main__":
    main()
