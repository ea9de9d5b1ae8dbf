"""A robot card as a `BatchedTask`."""
