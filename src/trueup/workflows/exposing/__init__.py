"""``fit --outliers``: learn from examples of what belongs to no class, and verify the gain."""
