"""The HTML page."""

from __future__ import annotations

import math
from typing import Any

from trueup.report.overview import describe_data, headline, next_steps
from trueup.report.result import CheckResult, percent


def html_page(
    data: dict[str, Any], checks: dict[str, CheckResult], *, embedded: bool = False
) -> str:
    """Render the page. One that is ``embedded`` in a frame has no links, which would leave it."""
    from jinja2 import Environment, PackageLoader, StrictUndefined

    environment = Environment(
        loader=PackageLoader("trueup.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        percent=percent, log1p=math.log1p, kind=lambda item: type(item).__name__
    )
    return environment.get_template("report.html").render(
        name=data["name"],
        description=describe_data(data),
        headline=headline(checks),
        steps=next_steps(checks),
        checks=checks,
        embedded=embedded,
    )
