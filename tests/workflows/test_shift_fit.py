import numpy as np
import pandas as pd
import pytest
from synthetic import blobs

import trueup
from trueup.errors import InputError
from trueup.shift import adjust_probs
from trueup.workflows.adapting.catalogue import ADAPTATIONS


def remedy(model):
    return model.stages[0].metrics["remedy"]


def accuracy(model, x, y):
    return np.mean(model.predict(x) == y)


def skewed():
    x, y = blobs(6000, apart=2)
    new = 2000 + np.flatnonzero(np.random.default_rng(0).random(4000) < 0.15 ** y[2000:])
    return (x[:2000], y[:2000]), (x[new], y[new])


def moved(width):
    x, y = blobs(900, dimensions=width, apart=6)
    return (x[:500], y[:500]), (1.5 * x[500:] + 3 * x[y == 0].mean(axis=0) + 2, y[500:])


def curved():
    old, new = np.random.default_rng(0).normal(size=(2, 1500, 2))
    return [(x, x[:, 1] > x[:, 0] ** 2 - 1) for x in (old, 0.6 * new + [1, 0])]


def test_the_model_is_left_alone_without_a_shift():
    x, y = blobs(900, apart=3)
    model = trueup.fit(x[:500], y[:500], new=x[500:])
    assert remedy(model) == "none"
    assert np.array_equal(model.predict_proba(x), trueup.fit(x[:500], y[:500]).predict_proba(x))


@pytest.mark.parametrize("method", [None, "bbse"])
def test_label_shift_gets_nine_tenths_of_the_gain_of_the_true_priors(method):
    old, (x, y) = skewed()
    plain, model = trueup.fit(*old), trueup.fit(*old, new=x, method=method)
    told = adjust_probs(plain.predict_proba(x), np.bincount(old[1]), np.bincount(y)).argmax(axis=1)
    gain = np.mean(told == y) - accuracy(plain, x, y)
    assert remedy(model) == (method or "em")
    assert accuracy(model, x, y) - accuracy(plain, x, y) > 0.9 * gain > 0.1
    sets = model.assess(x, coverage=0.95)["prediction_set"]
    covered = np.mean([label in held for label, held in zip(y, sets, strict=True)])
    assert covered == pytest.approx(0.95, abs=0.03)


def test_rows_that_moved_along_the_rule_keep_their_model():
    random = np.random.default_rng(0)
    old, new = random.normal([[[0]], [[0.6]]], size=(2, 3000, 1))
    model = trueup.fit(old, random.logistic(2 * old[:, 0]) > 0, new=new)
    assert (model.stages[0].metrics["kind"], remedy(model)) == ("covariate", "none")


def test_a_label_shift_that_could_be_selection_says_what_it_risks():
    random = np.random.default_rng(0)
    old, new = random.random((2, 1000)) < [[0.5], [0.9]]
    model = trueup.fit(random.normal(old)[:, None], old, new=random.normal(new)[:, None])
    assert remedy(model) == "em"
    assert "it would then lose about" in model.stages[0].verdict


def test_the_estimate_allows_for_wrong_labels():
    x, y = blobs(4000, apart=4)
    noisy = np.where(np.random.default_rng(1).random(4000) < 0.25, (y + 1) % 3, y)
    metrics = trueup.fit(x[:3000], noisy[:3000], new=(x[3000:], y[3000:])).stages[0].metrics
    assert metrics["estimated_accuracy"] == pytest.approx(metrics["accuracy"], abs=0.06)


def test_a_metric_that_ignores_class_shares_keeps_its_model():
    old, new = skewed()
    assert remedy(trueup.fit(*old, new=new[0], metric="balanced-accuracy")) == "none"


@pytest.mark.parametrize("method", [None, "ulsif", "kliep"])
def test_weights_mend_a_model_that_is_too_simple(method):
    old, new = curved()
    model = trueup.fit(*old, new=new, method=method)
    assert remedy(model) == (method or "importance")
    assert model.stages[0].metrics["unadapted_accuracy"] < 0.7
    assert accuracy(model, *new) > 0.85


@pytest.mark.parametrize(
    ("width", "method"), [(4, None), (40, None), (4, "standardise"), (4, "coral")]
)
def test_another_domain_is_aligned(width, method):
    old, new = moved(width)
    model = trueup.fit(*old, new=new, method=method)
    assert remedy(model) == (method or "self-training")
    assert model.stages[0].metrics["unadapted_accuracy"] < 0.8
    assert accuracy(model, *new) > 0.95


def test_new_labels_only_score_and_the_model_survives_saving():
    old, (x, y) = moved(4)
    blind, misled = trueup.fit(*old, new=x), trueup.fit(*old, new=(x, (y + 1) % 3))
    misled.save("model")
    assert np.array_equal(blind.predict_proba(x), trueup.load("model").predict_proba(x))
    assert misled.stages[0].metrics["accuracy"] < 0.05
    assert "it did harm" in misled.stages[0].verdict


@pytest.mark.parametrize("form", [np.asarray, pd.DataFrame])
def test_far_rows_under_the_same_rule_are_not_aligned(form):
    old, new = np.random.default_rng(0).normal(size=(2, 400, 3))
    data = {"data": form(old), "label": old[:, 0] > 0, "new": form(new + np.array([1, 9, 0]))}
    model = trueup.fit(**data)
    assert remedy(model) == "none"
    assert "Importance weights are refused" in model.stages[0].verdict
    with pytest.raises(InputError, match="of the new rows lie among the old"):
        trueup.fit(**data, method="importance")


def test_larger_amounts_under_the_same_rule_are_not_self_trained():
    old, new = np.random.default_rng(0).lognormal([[[0]], [[0.8]]], 0.8, size=(2, 1000, 40))
    assert remedy(trueup.fit(old, old[:, :2].sum(axis=1) > 3.5, new=new)) == "none"


def test_one_hot_categories_are_not_taken_for_embeddings():
    (old, y), (new, _) = moved(40)
    assert remedy(trueup.fit(1.0 * (old > 0), y, new=1.0 + 2 * (new > new.mean(axis=0)))) == "none"


def test_too_few_new_rows_change_nothing():
    old, (x, _) = moved(4)
    assert "too few to compare" in trueup.fit(*old, new=x[:3]).stages[0].verdict
    assert remedy(trueup.fit(*old, new=x[:30])) == "none"
    with pytest.raises(InputError, match="'coral' needs at least 10"):
        trueup.fit(*old, new=x[:3], method="coral")


def test_several_methods_compete_but_do_not_stack():
    old, new = skewed()
    assert remedy(trueup.fit(*old, new=new[0], method=["standardise", "em"])) == "em"
    assert "'em' fits this shift" in str(trueup.fit(*old, new=new[0], method="coral"))
    with pytest.raises(InputError, match="Use one"):
        trueup.fit(*old, new=new[0], method="coral+em")


@pytest.mark.parametrize("method", ADAPTATIONS)
def test_every_method_takes_a_table_with_trusted_rows(method, pets):
    old, clean, new = pets[:150], pets[150:200], pets[200:]
    model = trueup.fit(old, "kind", clean=clean, new=new, method=method, epochs=4)
    assert remedy(model) == method
    assert model.stages[0].metrics["accuracy"] == accuracy(model, new, new["kind"]) > 0.85
