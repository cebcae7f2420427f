"""Any MODEL, opened and bound to a data set, for the workflows that examine one."""

from trueup.workflows.subject.binding import Subject, bind
from trueup.workflows.subject.opening import model_name, open_model

__all__ = ["Subject", "bind", "model_name", "open_model"]
