"""The parts of ``attack`` and of the ``robustness`` check."""
