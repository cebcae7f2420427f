"""Feature encoders and the classifiers that trueup trains on them."""
