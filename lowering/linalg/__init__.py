"""The primitives in linalg on tensors, with arith, math, tensor, scf and cf."""
