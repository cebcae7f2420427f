import numpy as np
import pandas as pd
import pytest
from hypothesis import settings
from typer.testing import CliRunner

from trueup.cli import app

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    """Every test works in a folder of its own, with an empty embedding cache."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TRUEUP_CACHE", str(tmp_path / "cache"))


@pytest.fixture
def cli():
    return lambda *arguments: CliRunner().invoke(
        app, list(map(str, arguments)), catch_exceptions=False
    )


@pytest.fixture
def pets():
    """300 rows of mixed columns whose first 15 labels are wrong."""
    random = np.random.default_rng(0)
    dog = random.random(300) < 0.5
    frame = pd.DataFrame(
        {
            "weight": (np.where(dog, 2000, 1200) + random.normal(0, 220, 300)).round(1),
            "height": (np.where(dog, 45, 27) + random.normal(0, 5, 300)).round(2),
            "coat": random.choice(["short", "long", "wiry"], 300),
            "indoor": random.random(300) < np.where(dog, 0.3, 0.8),
            "seen": pd.Timestamp("2021-01-01") + pd.to_timedelta(random.integers(0, 900, 300), "D"),
        }
    )
    dog[:15] ^= True
    return frame.assign(kind=np.where(dog, "dog", "cat"))
