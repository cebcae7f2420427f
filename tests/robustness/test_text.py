"""Text attacks, against trying every edit."""

from collections import Counter

import numpy as np
import pytest
from corpus import reviews
from hypothesis import given
from hypothesis import strategies as st
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

from trueup import InputError
from trueup.robustness import attack_text
from trueup.robustness.edits import apply_edits, edits_of, typos, words_of
from trueup.robustness.text import edit_budget


def every_edit(text):
    words = words_of(text)
    return [e for at in range(len(words)) for kind in edits_of(text, words, at, {}) for e in kind]


def test_one_edit_breaks_what_trying_every_edit_breaks():
    texts, y = reviews(300)
    model = make_pipeline(
        TfidfVectorizer(analyzer="char_wb", ngram_range=(3, 4)), LogisticRegression()
    )
    model.fit(texts, y)
    texts, y = texts[:80], y[:80]
    exact = [
        (model.predict([text, *(apply_edits(text, [e]) for e in every_edit(text))]) == label).all()
        for text, label in zip(texts, y, strict=True)
    ]
    result = attack_text(model, texts, y, eps=1)
    assert 10 < sum(exact) < result.correct.sum() - 5
    np.testing.assert_array_equal(result.robust, exact)
    np.testing.assert_array_equal(result.robust, model.predict(result.adversarial) == y)


def test_the_radius_is_the_number_of_words_that_must_go():
    def model(texts):
        return np.array([text.split().count("great") - 0.5 for text in texts])

    texts = [" ".join(["great"] * times + ["film"] * 5) for times in (1, 3, 5, 9)]
    result = attack_text(model, texts, [1] * 4, eps=3, radii=[1, 2])
    assert result.radius.tolist() == [1, 2, 3, np.inf]  # joining two words removes both


def test_a_word_model_falls_further_with_more_edits():
    texts, y = reviews(200)
    model = make_pipeline(CountVectorizer(), LogisticRegression()).fit(texts, y)
    result = attack_text(model, texts, y, eps=0.3, radii=[0.1])
    assert result.robust_accuracy < result.accuracy_at(0.1) < result.clean_accuracy
    assert attack_text(model, texts, y, eps=0).adversarial == texts


def test_synonyms_are_tried():
    def model(texts):
        return np.array([[1, 2.0 * ("movie" in text)] for text in texts])

    result = attack_text(model, ["A Film"], [0], eps=1, synonyms={"film": ["movie"]})
    assert result.adversarial == ["A movie"]


@given(
    st.lists(
        st.sampled_from(["not", "don't", "42", "b2b", "the", "Café", "parcel", "好", "!", "नहीं"])
    ),
    st.floats(0, 0.99),
)
def test_edits_keep_to_the_budget_and_spare_numbers_and_negations(words, eps):
    text = " ".join(words)

    def model(texts):  # is hurt by any change, and never gives in
        return np.array([[0, 2.0 + len(set(new.split()) & set(words))] for new in texts])

    before, after = (
        Counter(words),
        Counter(attack_text(model, [text], [1], eps=eps).adversarial[0].split()),
    )
    assert all(before[word] == after[word] for word in ("not", "don't", "42", "b2b", "!"))
    assert (after - before).total() <= edit_budget(text, eps)
    assert (before - after).total() <= 2 * edit_budget(text, eps)


def test_typos_are_single_slips_after_the_first_letter():
    assert set(typos("cat")) == {"ct", "caat", "cta", "cst", "ca", "catt", "car", "cay"}
    assert "not" not in typos("note")
    assert typos("of") == []


@pytest.mark.parametrize(
    ("texts", "eps", "message"),
    [
        (["a", None], 1, "list of strings"),
        (["a", "b"], 1.5, "whole number"),
        (["a"], 1, "2 labels"),
    ],
)
def test_bad_input_is_named(texts, eps, message):
    with pytest.raises(InputError, match=message):
        attack_text(lambda texts: np.zeros(len(texts)), texts, [0, 1], eps=eps)
