"""The parts of ``fit``: what can be trained, the remedies, and the rows that judge them."""
