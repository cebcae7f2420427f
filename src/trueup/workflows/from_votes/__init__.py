"""``fit --votes``: train on votes and a few trusted rows, and verify on those rows."""
