"""Whole jobs, which combine the methods and return reports."""
