"""The single attacks. Import them from :mod:`trueup.robustness`."""
