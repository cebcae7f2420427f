"""Keep a classifier from leaning on a shortcut that holds in training and fails elsewhere.

:class:`DFR` works on arrays. The others are methods for :func:`trueup.training.train`, and need
the ``deep`` extra, so they load on first use.
"""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

from trueup.errors import require_deep

if TYPE_CHECKING:
    from trueup.shift.generalisation.dfr import DFR
    from trueup.shift.generalisation.group_dro import GroupDRO
    from trueup.shift.generalisation.irm import IRM
    from trueup.shift.generalisation.jtt import JTT
    from trueup.shift.generalisation.rebias import ReBias

__all__ = ["DFR", "IRM", "JTT", "GroupDRO", "ReBias"]

_HOMES = {"DFR": "dfr", "GroupDRO": "group_dro", "IRM": "irm", "JTT": "jtt", "ReBias": "rebias"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module '{__name__}' has no attribute '{name}'")
    if name != "DFR":
        require_deep(name)
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
