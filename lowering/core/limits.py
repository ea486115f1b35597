"""What lowering one model may cost. A few bytes of ONNX can ask for any amount of work."""

from __future__ import annotations

import functools
import math

import onnx_ir as ir

from lowering.common.errors import Failure, NotLowered, Unsupported
from lowering.core.sizes import Shape

# Of any tensor. Its bytes and its strides then fit in an index.
MAX_ELEMENTS = 2**48
# Of an operand that is read as a list of sizes or axes.
MAX_LISTED_SIZES = 2**14
# That function calls add to those in the file, since each call is lowered anew. The same for
# subgraphs that are lowered again, for each tensor of a sequence.
MAX_REPEATED_NODES = 100_000
# That are lowered again in the branches of Ifs. Past this, a branch of another rank stops the run.
MAX_COPIED_NODES = 10_000
# Of one loop's body in linalg, until the shapes that it carries settle. Nesting doubles them.
MAX_BODY_REBUILDS = 64
# A loop that carries a sequence or an optional is unrolled, if it has up to this many iterations.
MAX_UNROLLED_WITH_CONTAINERS = 128
# Of the tensors in a sequence whose shapes are known only at run time.
MAX_RAGGED_RANK = 8
# In memref, the loops and branches that may hand a buffer on as it is. Later ones copy it.
MAX_SHARING_REGIONS = 8

# In TOSA, for the whole model: the elements that are computed ahead of time, and those that the
# module stores. Each element of a weight adds to both, so large models are treated as small ones.
MAX_FOLDED_ELEMENTS, FOLDED_PER_WEIGHT = 2**24, 4
MAX_STORED_ELEMENTS, STORED_PER_WEIGHT = 2**25, 4
# A longer 0, 1, 2, ... is cheaper to count at run time than to store.
MAX_FOLDED_RANGE = 2**20
# In TOSA: the iterations of one loop, and the nodes and ops that a model's loops unroll to.
MAX_UNROLLED_ITERATIONS, MAX_UNROLLED_STEPS = 1024, 100_000


def check_size(shape: Shape) -> None:
    if math.prod([dim or 1 for dim in shape if isinstance(dim, int)]) > MAX_ELEMENTS:
        dims = ", ".join(str(dim) if isinstance(dim, int) else "?" for dim in shape)
        raise Unsupported(f"a tensor of shape [{dims}] is over the limit of 2^48 elements")


def check_calls(model: ir.Model) -> None:
    @functools.cache
    def written_out(graph: ir.Graph) -> int:
        called = (model.functions.get(node.op_identifier()) for node in graph.all_nodes())
        return sum(1 if function is None else written_out(function.graph) for function in called)

    if not model.functions:
        return
    graphs = [model.graph, *(function.graph for function in model.functions.values())]
    repeated = written_out(model.graph) - sum(1 for graph in graphs for _ in graph.all_nodes())
    if repeated > MAX_REPEATED_NODES:
        limit = f"the limit of {MAX_REPEATED_NODES:,}"
        reason = f"its function calls repeat {repeated:,} nodes, which is over {limit}"
        raise NotLowered([Failure(None, "", reason)])
