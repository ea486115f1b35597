"""The primitives in StableHLO, as the ops that XLA optimizes."""
