"""Adversarial robustness: attacks, and a verdict drawn from them."""
