"""``fit --eps``: train a network that withstands attack, and attack it to see."""
