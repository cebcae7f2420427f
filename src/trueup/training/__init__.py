"""The one training loop, and the protocol by which methods change it. Needs the ``deep`` extra."""

from trueup.errors import require_deep

require_deep("Training a network")

from trueup.training.loop import History, train  # noqa: E402
from trueup.training.method import Batch, Method, Run  # noqa: E402
from trueup.training.stream import Stream  # noqa: E402

__all__ = ["Batch", "History", "Method", "Run", "Stream", "train"]
