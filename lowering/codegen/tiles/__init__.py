"""Register tiles in the vector dialect, and the layouts in which they read a product's factors."""
