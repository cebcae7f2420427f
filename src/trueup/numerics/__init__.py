"""Array routines that the methods share: folds, neighbours, intervals and optimisation."""
