"""Weak supervision: labels from rules and crowds."""
