"""``python -m trueup``."""

from trueup.cli import app

app(prog_name="trueup")
