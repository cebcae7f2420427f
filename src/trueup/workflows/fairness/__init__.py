"""``fit --group``: a model that serves groups alike, and the evidence that it does."""
