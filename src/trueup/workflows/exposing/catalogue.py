"""The methods of ``fit --outliers``. It imports nothing heavy."""

from trueup.workflows.fitting.catalogue import Entry

EXPOSURES = {
    "outlier-exposure": Entry("Teach a network to be unsure of them", "OutlierExposure"),
    "energy-exposure": Entry("Teach it to give them a high energy", "EnergyExposure"),
    "divoe": Entry("Outlier exposure, on harder forms of them too", "DivOE", {"bounds": None}),
    "vos": Entry("Make up outliers; the given ones only judge", "VOS"),
}
"""Their classes are in :mod:`trueup.ood.methods`."""
