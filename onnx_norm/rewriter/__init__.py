"""What passes are made of: the context of a run, decisions, and edits of the graph."""
