"""The zero-shot scores against their formulas, and the reading of names."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from trueup import InputError
from trueup.ood.zero_shot import eoe, mcm, mine_negatives, names, neglabel

KNOWN, RIVALS = np.hsplit(np.random.default_rng(0).uniform(-0.1, 0.2, (20, 16)), [4])


def test_mcm_and_eoe_are_their_formulas():
    own, others = np.exp(KNOWN), np.exp(RIVALS)
    np.testing.assert_allclose(mcm(KNOWN), -own.max(axis=1) / own.sum(axis=1))
    papers = (own.max(axis=1) - 0.25 * others.max(axis=1)) / (own.sum(axis=1) + others.sum(axis=1))
    np.testing.assert_allclose(eoe(KNOWN, RIVALS), -papers)
    np.testing.assert_allclose(eoe(KNOWN, RIVALS[:, :0]), mcm(KNOWN))


@pytest.mark.parametrize("groups", [1, 3])
def test_neglabel_is_the_log_odds_of_the_papers_share(groups):
    own = np.exp(KNOWN / 0.05).sum(axis=1, keepdims=True)
    share = (own / (own + np.exp(RIVALS / 0.05).reshape(20, groups, -1).sum(axis=2))).mean(axis=1)
    ours = neglabel(KNOWN, RIVALS, temperature=0.05, groups=groups)
    np.testing.assert_allclose(1 / (1 + np.exp(ours)), share)


def test_neglabel_keeps_apart_rows_whose_share_rounds_to_one():
    scores = neglabel(np.array([[0.8], [0.9]]), np.zeros((2, 5)), temperature=0.001)
    np.testing.assert_allclose(scores, np.log(5) - np.array([800, 900]))


@given(arrays(float, (3, 7), elements=st.floats(-1, 1)), st.floats(-10, 10))
def test_a_bias_on_every_cosine_cancels(cosines, bias):
    def scores(cosines):
        known, rivals = np.hsplit(cosines, [3])
        return [mcm(known), eoe(known, rivals), neglabel(known, rivals, temperature=0.01, groups=2)]

    np.testing.assert_allclose(scores(cosines + bias), scores(cosines), atol=1e-8)
    assert (np.abs(mcm(cosines)) >= 1 / 7 - 1e-12).all()


def test_mining_keeps_the_words_farthest_from_their_nearest_classes():
    angles = np.radians([5, 170, 95, 225, 45, 260])
    words = np.stack([np.cos(angles), np.sin(angles)], axis=1)
    assert mine_negatives(words, np.eye(2), share=0.5).tolist() == [3, 5, 1]
    assert mine_negatives(words, np.eye(2), share=0.01).tolist() == [3]


def test_wordnet_is_found_and_read(tmp_path, monkeypatch):
    monkeypatch.setattr(names, "_WORDNET_FOLDERS", ())
    monkeypatch.setenv("WNSEARCHDIR", str(tmp_path))
    with pytest.raises(InputError, match="apt install wordnet-base"):
        names.find_wordnet()
    (tmp_path / "data.noun").write_text("  1 licence\n00000012 05 n 02 sea_cow 0 manatee 0 000 | x")
    (tmp_path / "data.adj").write_text("00000000 00 s 01 asleep(p) 0 000 | x\n")
    assert names.read_wordnet(names.find_wordnet(), "noun") == ["sea_cow"]
    assert names.read_wordnet(tmp_path, "adj") == ["asleep"]


def test_names_come_from_a_string_or_a_file(tmp_path):
    (tmp_path / "classes").write_text("\ufeffcat\r\n\r\n tench, a fish \n", "utf-8")
    assert names.checked_classes("classes") == ["cat", "tench, a fish"]
    assert names.checked_classes("cat, dog,") == ["cat", "dog"]
    assert names.others(["Cats", "wild_cat", "Wild cat", "dog"], ["cat", "Dogs"]) == ["wild cat"]


@pytest.mark.parametrize(
    ("classes", "message"),
    [
        ("", "no class names"),
        ([0, 1], "are not words"),
        ("sea_cow,Sea cow", "named twice"),
        ("clases.txt", "no file"),
    ],
)
def test_unusable_classes_are_named(classes, message):
    with pytest.raises(InputError, match=message):
        names.checked_classes(classes)
