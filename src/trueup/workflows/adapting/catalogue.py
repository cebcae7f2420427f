"""The methods of ``fit --new``. It imports nothing heavy, so listing them is instant."""

from trueup.workflows.fitting.catalogue import Entry

ADAPTATIONS = {
    "em": Entry("Correct for new class shares, found by EM", base=True),
    "bbse": Entry("The same, found from the confusion matrix", base=True),
    "importance": Entry("Weight rows by a classifier of new against old", base=True),
    "ulsif": Entry("Weight them by a least-squares density ratio", base=True),
    "kliep": Entry("Weight them by the likeliest density ratio", base=True),
    "standardise": Entry("Give old rows the new means and spreads", base=True),
    "coral": Entry("Give old rows the new covariance", base=True),
    "self-training": Entry("Standardise, then learn from the new rows' clusters", base=True),
    "dann": Entry("Learn features that hide which rows are new", "DANN"),
    "ruda": Entry("The same for each class, under new class shares", "RUDA"),
}
"""The classes of the last two are in :mod:`trueup.shift`."""
