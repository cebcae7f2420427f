"""Keep a classifier from leaning on a shortcut that holds in training and fails elsewhere.

:class:`DFR` works on arrays. The others are methods for :func:`trueup.training.train`, and need
the ``deep`` extra.
"""

from typing import TYPE_CHECKING

from trueup.lazy import on_first_use

if TYPE_CHECKING:
    from trueup.shift.generalisation.dfr import DFR
    from trueup.shift.generalisation.group_dro import GroupDRO
    from trueup.shift.generalisation.irm import IRM
    from trueup.shift.generalisation.jtt import JTT
    from trueup.shift.generalisation.rebias import ReBias

__all__ = ["DFR", "IRM", "JTT", "GroupDRO", "ReBias"]

__getattr__ = on_first_use(
    __name__,
    {"DFR": "dfr"},
    {"GroupDRO": "group_dro", "IRM": "irm", "JTT": "jtt", "ReBias": "rebias"},
)
