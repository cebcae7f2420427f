"""The stages of the search, from cheap ones for all rows to dear ones for the nearest few.

For each row and rival class the search knows the *gap* that is left to close. For each row it
knows the most that any rival has *gained*, and by how much the last stage narrowed the smallest
gap. A stage takes on a row, or a row and a rival, if

    gap <= reach * gained + patience * narrowed

That rule looks at no other row and ignores the scale of the logits.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Literal

from trueup.robustness.attacks.base import Iterative
from trueup.robustness.attacks.climb import Climb
from trueup.robustness.attacks.square import Square


@dataclass(frozen=True)
class Stage:
    """One attack, and the rows that it takes on.

    Attributes:
        attack: What to run.
        reach: See the module's rule.
        patience: Likewise.
        aimed: Whether each rival class that passes the rule gets a run of its own.
        start: The attack's own start; the row's best point; a point on the edge of the ball, with
            all values raised, all lowered, or each at random; or where another attack ends.
    """

    attack: Iterative
    reach: float = math.inf
    patience: float = 0.0
    aimed: bool = False
    start: Literal["own", "best", "raised", "lowered", "corner"] | Iterative = "own"


OPENING = (
    Stage(Climb(steps=1, blur=100)),  # shows up a distant class with a steep slope
    Stage(Climb(steps=4, softness=0.15)),
)
OTHER_STARTS = (
    Stage(Climb(steps=3), reach=4, start="raised"),
    Stage(Climb(steps=3), reach=3, start="lowered"),
    Stage(Climb(steps=8, softness=0.3), reach=4, start="corner"),
)
AIMED = (
    Stage(Climb(steps=3, softness=0.06), reach=1.1, patience=1, aimed=True),
    Stage(Climb(steps=15, step_size=1), reach=0.3, patience=1, aimed=True, start="best"),
)
# Each of these runs only if the one before found much higher peaks than were known.
RESTARTS = (
    Stage(Climb(steps=25, softness=0.3, step_size=2), 0.15, 2, aimed=True, start="corner"),
    Stage(Climb(steps=15, step_size=0.6), reach=0.6, start=Square(steps=100)),
    Stage(Climb(steps=25, softness=0.3, step_size=2), reach=0.6, aimed=True, start="corner"),
    Stage(Climb(steps=15, step_size=0.6), reach=1, start=Square(steps=400)),
)
POLISH = (
    Stage(Climb(steps=25, softness=0.02, step_size=0.6, blur=0), 0.07, 1, start="best"),
    Stage(Climb(steps=40, step_size=2), 0.04, 2, aimed=True, start="corner"),
    Stage(Climb(steps=30, softness=0, step_size=0.25, blur=0), 0.025, 2, start="best"),
)

# Checks on the gradients: one random try for every row, and a few more for the nearest.
GLANCE = Stage(Square(steps=1))
SECOND_OPINIONS = (
    Stage(Square(steps=25, share=0.1), start="best"),
    Stage(Climb(steps=8, step_size=0.8), start=Square(steps=30)),
)

# Where gradients are absent or in doubt.
FIRST_SCORES = Stage(Square(steps=100))
SECANTS = (
    Stage(Climb(steps=4), reach=20),
    Stage(Climb(steps=3), reach=1, aimed=True),
    Stage(Climb(steps=10, step_size=0.5, blur=0), reach=0.1, patience=2, start="best"),
)
SCORES = (
    Stage(Square(steps=400), reach=5, patience=5),
    Stage(Square(steps=1500), reach=1, patience=4),
    Stage(Square(steps=3000, share=0.1), reach=0.3, patience=4, start="best"),
)
