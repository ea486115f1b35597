"""Running the original and the result, and comparing them."""
