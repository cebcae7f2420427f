"""Read files, frames and arrays into one :class:`Dataset`."""

from trueup.data.columns import Column, Kind
from trueup.data.dataset import Dataset
from trueup.data.labels import Labels
from trueup.data.read import read_dataset

__all__ = ["Column", "Dataset", "Kind", "Labels", "read_dataset"]
