import numpy as np
import pandas as pd
import pytest
from scipy.optimize import linprog
from scipy.sparse import csr_array
from sklearn.base import clone
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier

from trueup import InputError
from trueup.bias import FairClassifier, Groups, fit_tilt, group_metrics
from trueup.bias.lookup import Lookup
from trueup.numerics.likelihood import softmax


def population(rows, classes, groups, seed=0):
    """Groups differ in their classes' shares and in how separable those are; logits are exact."""
    random = np.random.default_rng(seed)
    codes, priors = random.integers(0, groups, rows), random.dirichlet([6] * classes, groups)
    labels = (random.random(rows)[:, None] > priors[codes].cumsum(axis=1)).sum(axis=1)
    apart = np.linspace(1, 2, groups)[codes, None]
    x = random.normal(size=(rows, classes)) + apart * np.eye(classes)[labels]
    division = Groups("g", codes, list("abcd")[:groups])
    return x, apart * x + np.log(priors[codes]), labels, division


@pytest.mark.parametrize("constraint", ["equalized-odds", "demographic-parity"])
@pytest.mark.parametrize(("classes", "groups"), [(2, 2), (2, 4), (3, 3)])
def test_gaps_close_on_other_rows(constraint, classes, groups):
    _, logits, labels, division = population(30_000, classes, groups)
    known, seen, rest = np.eye(groups)[division.codes], np.arange(12_000), np.arange(12_000, 30_000)
    tilt = fit_tilt(logits[seen], labels[seen], known[seen], [division.take(seen)], constraint)
    before, after = (
        group_metrics(labels[rest], scores[rest].argmax(axis=1), division.take(rest)).gap(
            constraint
        )
        for scores in (logits, tilt.logits(logits, known))
    )
    assert after.value < min(0.1, before.value / 2)


@pytest.mark.parametrize("constraint", ["equalized-odds", "demographic-parity"])
def test_accuracy_is_near_that_of_the_best_randomised_rule(constraint):
    _, logits, labels, division = population(6000, 2, 2, seed=3)
    chance, first = softmax(logits)[:, 1], division.codes == 0
    among = [labels == 0, labels == 1] if constraint == "equalized-odds" else [labels >= 0]
    gaps = np.array(
        [(m & first) / (m & first).sum() - (m & ~first) / (m & ~first).sum() for m in among]
    )
    # The oracle decides by slices of the score, so that it cannot fit single rows' labels.
    cells = np.eye(80)[40 * first + (40 * chance).astype(int).clip(max=39)]
    best = linprog(
        (1 - 2 * chance) @ cells,
        np.vstack([gaps, -gaps]) @ cells,
        np.full(2 * len(gaps), 0.02),
        bounds=(0, 1),
    )
    known = np.eye(2)[division.codes]
    tilt = fit_tilt(logits, labels, known, [division], constraint, tolerance=0.02)
    chosen = tilt.logits(logits, known).argmax(axis=1)
    assert np.abs(gaps @ chosen).max() < 0.03
    assert ((1 - 2 * chance) @ chosen - best.fun) / len(labels) < 0.015


def test_a_fair_classifier_is_left_alone_as_is_a_row_of_no_group():
    _, logits, labels, division = population(4000, 2, 2)
    codes = np.arange(4000) % 2
    tilt = fit_tilt(
        logits, labels, np.eye(2)[codes], [Groups("g", codes, ["a", "b"])], tolerance=0.1
    )
    assert np.abs(softmax(tilt.logits(logits, np.eye(2)[codes])) - softmax(logits)).max() < 0.02
    tilt = fit_tilt(logits, labels, np.eye(2)[division.codes], [division])
    np.testing.assert_allclose(softmax(tilt.logits(logits, np.zeros((4000, 2)))), softmax(logits))


def test_a_lookup_reads_bands_and_gives_an_unknown_cell_no_group():
    cells, groups = (
        np.array([[1.0], [2], [5], [9]]),
        Groups("g", np.array([0, 0, 1, 0]), ["a", "b"]),
    )
    chances = Lookup.fit(cells, 0, groups).chances(np.array([[-4.0], [4], [8], [np.nan]]))
    assert chances.tolist() == [[1, 0], [0, 1], [1, 0], [0, 0]]


def test_the_estimator_serves_three_classes_without_being_told_the_group():
    x, _, labels, division = population(9000, 3, 2)
    x = np.c_[x, division.codes + np.random.default_rng(0).normal(0, 0.3, 9000)]
    y, groups = np.array(["low", "mid", "top"])[labels], pd.Series(division.codes)
    model = make_pipeline(StandardScaler(), clone(FairClassifier()))
    model.fit(x[:5000], y[:5000], fairclassifier__groups=groups[:5000])
    predicted, plain = (
        model.predict(x[5000:]),
        model[-1].estimator_.predict(model[0].transform(x[5000:])),
    )
    before, after = (
        group_metrics(y[5000:], chosen, groups[5000:]).gap("equalized-odds").value
        for chosen in (plain, predicted)
    )
    assert after < before / 2
    assert [model.predict(row[None])[0] for row in x[5000:5040]] == predicted[:40].tolist()
    assert (model[-1].classes_[model.predict_proba(x[5000:]).argmax(axis=1)] == predicted).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"constraint": "equalised-odds"}, "Did you mean 'equalized-odds'"),
        ({"tolerance": -1}, "from 0 to 1"),
        ({"estimator": LinearSVC()}, "predict_proba"),
    ],
)
def test_the_estimator_refuses_bad_options(options, message):
    x, _, labels, division = population(100, 2, 2)
    with pytest.raises(InputError, match=message):
        FairClassifier(**options).fit(x, labels, division.codes)


@pytest.mark.parametrize("constraint", ["equalized-odds", "demographic-parity"])
def test_the_constraint_holds_when_many_rows_share_a_score(constraint):
    x, _, labels, division = population(25_000, 2, 2, seed=3)
    x, groups = np.c_[x, division.codes], division.codes
    model = FairClassifier(DecisionTreeClassifier(max_depth=3, random_state=0), constraint)
    predicted = model.fit(x[:5000], labels[:5000], groups[:5000]).predict(x[5000:])
    found = group_metrics(labels[5000:], predicted, groups[5000:]).gap(constraint)
    assert found.value < (0.07 if constraint == "equalized-odds" else 0.035)


@pytest.mark.parametrize("form", ["texts", "frame", "sparse"])
def test_the_estimator_answers_a_row_alone_as_in_a_batch_whatever_its_form(form):
    x, _, labels, division = population(1500, 2, 2)
    frame = pd.DataFrame({"a": x[:, 0].round(1), "b": x[:, 1].round(1), "g": division.codes})
    data, steps = {
        "texts": ([f"a{a:.0f} b{b:.0f} g{g:.0f}" for a, b, g in frame.values], [CountVectorizer()]),
        "frame": (frame.astype({"g": str}), []),
        "sparse": (csr_array(frame.to_numpy()), []),
    }[form]
    model = FairClassifier(make_pipeline(*steps, LogisticRegression()))
    probs = model.fit(data, labels, division.codes).predict_proba(data)
    assert model.tilt_.ripples.max() > 0.5
    alone = [model.predict_proba(data[at : at + 1])[0] for at in range(10)]
    np.testing.assert_allclose(alone, probs[:10], atol=1e-6)
