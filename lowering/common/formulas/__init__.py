"""Formulas that are the same in a decomposition and in a lowering rule, by family.

Each is written once, over the operations in `operands`. One that differs on purpose stays with its
user: the decompositions of Expm1 and Sinh may use Tanh, and the lowering rules may not.
"""
