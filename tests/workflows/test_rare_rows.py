"""``fit`` with methods for rare classes and hidden groups, and the page of rare rows."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from synthetic import blobs

import trueup


def uneven(rows, seed):
    random = np.random.default_rng(seed)
    y = (random.random(rows) < 0.1).astype(int)
    return random.normal(size=(rows, 4)) + 1.5 * y[:, None] * [1, 0, 0, 0], y


def tinted(rows, misleading, seed):
    """Images whose brighter half is the class, and whose tint mostly gives it away."""
    random = np.random.default_rng(seed)
    y = random.integers(2, size=rows)
    tint = y ^ (random.random(rows) < misleading)
    slope = (2 * y - 1 + random.normal(size=rows))[:, None, None] * np.linspace(-15, 15, 8)
    images = np.zeros((rows, 8, 8, 3))
    images[np.arange(rows), :, :, tint] = 60
    return (images + 80 + slope[..., None]).clip(0, 255).astype(np.uint8), y, tint


@pytest.mark.parametrize("method", ["balanced", "resample", "balanced+balanced-loss+resample"])
def test_a_method_for_rare_classes_is_shipped_and_corrects_once(method):
    trueup.fit(*uneven(2500, 0), method=method, epochs=3).save("model")
    model, (x, y) = trueup.load("model"), uneven(5000, 1)
    assert model.verification.chosen == method
    assert model.verification.shipped.gain < 0
    assert f"The model is '{method}', as asked" in Path("model/model_card.md").read_text()
    recalls = np.bincount(y, model.predict(x) == y) / np.bincount(y)
    np.testing.assert_allclose(recalls, 0.77, atol=0.09)


def test_a_method_that_gives_up_a_shortcut_is_shipped_though_it_costs_accuracy():
    x, y, _ = tinted(1500, 0.1, 0)
    model = trueup.fit(x, y, encoder="pixels", method="rebias", epochs=4)
    assert (model.verification.chosen, model.verification.shipped.gain < 0) == ("rebias", True)
    x, y, _ = tinted(500, 1, 1)
    assert np.mean(model.predict(x) == y) > 0.65


def test_rebias_needs_images():
    with pytest.raises(trueup.InputError, match="needs images"):
        trueup.fit(*blobs(100), method="rebias")


def test_a_method_that_loses_everywhere_is_not_shipped():
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.random((2000, 2)), columns=["a", "b"])
    stripes = (8 * frame["a"]).astype(int) % 2
    model = trueup.fit(frame.assign(y=stripes), "y", method="db-vae", epochs=1)
    assert "'db-vae' clearly lost more than it won, so the model is 'plain'" in str(model)


def test_the_page_pictures_the_rarest_and_commonest_rows(cli):
    x, y, tint = tinted(300, 0.03, 0)
    np.savez("images.npz", x=x, y=y)
    assert cli("rarity", "images.npz", "--epochs", 3, "--out", "out").exit_code == 0
    rarity = pd.read_csv("out/rows.csv")["rarity"]
    assert rarity[tint != y].min() > 2 * rarity.median()
    assert Path("out/report.html").read_text().count("data:image/jpeg") == 2 * 2 * 8


def test_unlabelled_rows_and_tiny_classes_are_not_ranked():
    x, y = blobs(90)
    rows = trueup.rarity(x, [None, 7, *y[2:]], epochs=2).rows
    assert rows["rarity"].isna().tolist() == [True] * 2 + [False] * 88
    with pytest.raises(trueup.InputError, match="at least 20 rows"):
        trueup.rarity(x[:30], y[:30])


def test_a_category_too_rare_to_learn_is_not_called_common():
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(size=(2000, 3)), columns=["a", "b", "c"])
    frame["kind"] = np.where(np.arange(2000) < 12, "odd", random.choice(list("pqrs"), 2000))
    rarity = trueup.rarity(frame.assign(y=np.arange(2000) % 2), "y", epochs=10).rows["rarity"]
    assert rarity[:12].min() > 2 * rarity.median()
    assert rarity.nlargest(16).is_unique


def test_a_method_that_shows_no_gain_is_said_to():
    model = trueup.fit(*blobs(300), method="jtt")
    assert "by nothing (the same rows are right)" in str(model)
    assert "Nothing here shows that it helps" in str(model)
