"""The changes between an operator's schemas, and how a node crosses each. `table.py` lists them."""
