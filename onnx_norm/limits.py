"""Bounds on what a model can make us do. Each is far above anything real."""

# Protobuf cannot read graphs that are nested deeper.
MAX_GRAPH_DEPTH = 31
# Of subgraphs and function calls together.
MAX_SCOPE_DEPTH = 64
# With every call of a local function written out.
MAX_EXPANDED_NODES = 2_000_000
MAX_DECLARED_ELEMENTS = 2**40
# For a tensor that we make ourselves: a sparse one written out, or an input for --verify.
MAX_MADE_BYTES = 2**31
# Of one constant that we compute, and of all in a model.
MAX_FOLDED_ELEMENTS, MAX_FOLDED_IN_ALL = 2**20, 2**24
# Of a decision tree. Each level takes a dozen nodes.
MAX_TREE_DEPTH = 2048
