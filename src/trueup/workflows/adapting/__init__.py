"""``fit --new``: find the kind of shift, and apply the remedy that fits it."""
