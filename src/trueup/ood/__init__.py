"""Find rows that do not belong with the rest."""

from trueup.ood.outliers import Outliers, find_outliers

__all__ = ["Outliers", "find_outliers"]
