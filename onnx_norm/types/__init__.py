"""Facts about element types and about the types that operators take."""
