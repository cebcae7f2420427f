"""Run a check so that its failure neither stops the others nor looks like a pass."""

from __future__ import annotations

import logging
from collections.abc import Callable

from trueup.errors import InputError, MissingExtraError
from trueup.report import CheckResult, Status


def guarded(name: str, check: Callable[[], CheckResult]) -> CheckResult:
    """The check's result, or an ``error`` that says why there is none. Bad input still raises."""
    try:
        return check()
    except InputError:
        raise
    except MissingExtraError as error:
        return CheckResult(
            Status.ERROR, "Could not run: an extra is not installed.", actions=[str(error)]
        )
    except Exception as error:
        logging.getLogger("trueup").debug("The %s check broke", name, exc_info=True)
        return CheckResult(
            Status.ERROR,
            f"Could not run: {type(error).__name__}: {error}",
            actions=[f"Do not count on the {name} check: it could not run."],
        )
