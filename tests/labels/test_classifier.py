import numpy as np
import pytest
from sklearn.datasets import load_digits
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.naive_bayes import MultinomialNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils.estimator_checks import check_estimator
from synthetic import f1, scatter

from trueup import RelabelClassifier


@pytest.mark.parametrize("inner", [None, DecisionTreeClassifier(random_state=0)])
def test_it_is_a_scikit_learn_estimator(inner):
    results = check_estimator(RelabelClassifier(inner), on_fail=None, on_skip=None)
    assert len(results) > 40
    assert {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"} == {}


@pytest.mark.parametrize("inner", [KNeighborsClassifier(1), LinearSVC()])
def test_it_repairs_an_estimator_on_real_digits(inner):
    x, truth = load_digits(return_X_y=True)
    labels = scatter(truth[::2], 0.3)
    wrapped, plain = RelabelClassifier(inner).fit(x[::2], labels), inner.fit(x[::2], labels)
    assert wrapped.score(x[1::2], truth[1::2]) > plain.score(x[1::2], truth[1::2]) + 0.03
    assert f1(wrapped.relabelled_, labels != truth[::2]) > 0.93


def test_it_wraps_a_text_pipeline():
    random = np.random.default_rng(0)
    truth = random.integers(2, size=400)
    texts = [" ".join(f"w{k}x{n}" for n in random.integers(20, size=8)) for k in truth]
    labels = scatter(truth, 0.2)
    model = RelabelClassifier(make_pipeline(CountVectorizer(), MultinomialNB())).fit(texts, labels)
    assert f1(model.relabelled_, labels != truth) > 0.95
