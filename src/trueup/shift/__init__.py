"""Distribution shift: measure it, estimate what it costs, and adapt to it."""
