"""Tell inputs that belong to none of a classifier's classes. Higher scores are more foreign.

:mod:`trueup.ood.methods`, :mod:`trueup.ood.watermark` and :mod:`trueup.ood.zero_shot` need the
``deep`` extra, and are imported by name.
"""

from trueup.ood.combined import Combined
from trueup.ood.detector import SCORES, Detector, score_table
from trueup.ood.distance_scores import KNN, Mahalanobis
from trueup.ood.head_scores import FDBD, GradNorm, Scale, ViM
from trueup.ood.logit_scores import ODIN, OfLogits, energy, gen, max_logit, msp
from trueup.ood.metrics import Separation, separation
from trueup.ood.outliers import Outliers, find_outliers
from trueup.ood.outputs import Outputs, Score

__all__ = [
    "FDBD",
    "KNN",
    "ODIN",
    "SCORES",
    "Combined",
    "Detector",
    "GradNorm",
    "Mahalanobis",
    "OfLogits",
    "Outliers",
    "Outputs",
    "Scale",
    "Score",
    "Separation",
    "ViM",
    "energy",
    "find_outliers",
    "gen",
    "max_logit",
    "msp",
    "score_table",
    "separation",
]
