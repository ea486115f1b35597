"""A builder of linalg that fuses across nodes, and gives each product a tiled kernel."""
