import itertools
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from synthetic import crowd, one_class_rules

from trueup import InputError
from trueup.weak import (
    aggregate,
    dawid_skene,
    describe_sources,
    majority_vote,
    match_moments,
    read_votes,
    rows_to_label,
)
from trueup.weak.moments import ballot_lifts

AGGREGATORS = [aggregate, dawid_skene, majority_vote, match_moments]
matrices = arrays(
    np.int64, array_shapes(min_dims=2, max_dims=2, max_side=12), elements=st.integers(-1, 2)
)


def accuracy(result, labels):
    """A tie scores what a random pick would."""
    top = result.probs == result.probs.max(axis=1, keepdims=True)
    return np.mean((top[np.arange(len(labels)), labels] / top.sum(axis=1))[result.covered])


def test_majority_vote_has_the_binomial_accuracy():
    votes, labels = crowd(50_000, [0.7] * 3)
    assert accuracy(majority_vote(votes), labels) == pytest.approx(0.784, abs=0.005)


def test_dawid_skene_equals_the_textbook_loop():
    votes, _ = crowd(200, [0.8, 0.6, 0.7, 0.5], 0.8, (0.5, 0.3, 0.2))
    cast = votes[:, :, None] == np.arange(3)
    probs = majority_vote(votes).probs
    for _ in range(7):
        prior = (probs.sum(axis=0) + 1) / (len(probs) + 3)
        confusion = np.einsum("nk,nmv->mkv", probs, cast) + 0.01
        confusion /= confusion.sum(axis=2, keepdims=True)
        probs = prior * np.exp(np.einsum("nmv,mkv->nk", cast, np.log(confusion)))
        probs /= probs.sum(axis=1, keepdims=True)
    assert np.allclose(dawid_skene(votes, steps=7, tolerance=0).probs, probs)


@pytest.mark.parametrize("method", [aggregate, dawid_skene, match_moments])
def test_independent_sources_get_their_log_odds(method):
    accuracies = np.array([0.9, 0.8, 0.7, 0.6, 0.65])
    votes, _ = crowd(30_000, accuracies, 0.7)
    odds = np.where(votes < 0, 0, 2 * votes - 1) @ np.log(accuracies / (1 - accuracies))
    assert np.abs(method(votes).probs[:, 1] - 1 / (1 + np.exp(-odds))).mean() < 0.01


def test_dawid_skene_learns_from_a_rule_s_silence():
    labels = np.arange(20_000) % 2
    votes = one_class_rules(labels, [0.6] * 6, [0.1] * 6)
    odds = (votes >= 0) @ (np.array([-1, 1] * 3) * np.log(0.6 / 0.1 * 0.9 / 0.4))
    assert np.abs(dawid_skene(votes).probs[:, 1] - 1 / (1 + np.exp(-odds))).mean() < 0.01


def test_moments_recover_the_chances_of_an_exact_population():
    fires = np.array([[0.6, 0.1], [0.2, 0.7], [0.5, 0.2], [0.1, 0.4]])  # by true class
    patterns = np.array(list(itertools.product([False, True], repeat=4)))
    shares = np.where(patterns[:, :, None], fires, 1 - fires).prod(axis=1) @ [0.7, 0.3]
    matrix = np.where(patterns, [0, 1, 0, 1], -1).repeat((shares * 10**5).round().astype(int), 0)
    votes = read_votes(matrix)
    lifts = ballot_lifts(votes, np.array([0.7, 0.3]))
    assert np.allclose(lifts * votes.counts[:, None] / len(votes), fires, atol=0.01)


@pytest.mark.parametrize("method", AGGREGATORS)
@given(matrices)
def test_any_matrix_gives_probabilities_and_no_label_without_a_vote(method, matrix):
    result, silent = method(matrix), (matrix < 0).all(axis=1)
    assert np.allclose(result.probs.sum(axis=1), 1)
    assert (result.probs >= 0).all()
    assert np.array_equal(result.weights == 0, silent)
    assert np.array_equal(result.labels.isna(), silent)
    assert np.allclose(result.probs[silent], result.prior)


@given(matrices, st.randoms())
def test_the_order_of_rows_and_sources_does_not_matter(matrix, random):
    rows, sources = (random.sample(range(size), size) for size in matrix.shape)
    shuffled = aggregate(matrix[np.ix_(rows, sources)]).probs
    assert np.allclose(shuffled, aggregate(matrix).probs[rows], atol=1e-3)


def test_copies_count_once():
    votes, labels = crowd(2_000, [0.6, 0.8, 0.8, 0.8], 0.8)
    copied = np.hstack([votes, votes[:, [0] * 5]])
    assert np.allclose(aggregate(copied).probs, aggregate(votes).probs)
    assert accuracy(aggregate(copied), labels) > accuracy(majority_vote(copied), labels) + 0.15
    copied[np.random.default_rng(0).random(copied.shape) < 0.01] = 0
    assert aggregate(copied).copies.tolist() == [0, 1, 2, 3, 0, 0, 0, 0, 0]


def test_experts_who_nearly_always_agree_are_not_merged_against_a_third():
    votes, labels = crowd(3_000, [0.99, 0.99, 0.8])
    assert accuracy(aggregate(votes), labels) > 0.985


@pytest.mark.parametrize("prior", [(0.5, 0.5), (0.95, 0.05), (0.8, 0.15, 0.05)])
@pytest.mark.parametrize("kind", ["one", "two", "six copies", "rules", "one rule"])
def test_unanimous_votes_are_not_inverted(kind, prior):
    votes, labels = crowd(1_000, [0.85, 0.75], 0.7, prior)
    rules = one_class_rules(labels, [0.4] * 6, [0.05] * 6)
    votes = {
        "one": votes[:, :1],
        "two": votes,
        "six copies": votes[:, [0] * 6],
        "rules": rules,
        "one rule": rules[:, 1:2],
    }[kind]
    voted = votes.max(axis=1)
    unanimous = ((votes == voted[:, None]) | (votes < 0)).all(axis=1)
    assert np.array_equal(aggregate(votes).codes[unanimous], voted[unanimous])


@pytest.mark.parametrize(
    ("accuracies", "coverage", "prior", "gain"),
    [
        (np.linspace(0.6, 0.9, 8), 0.5, (0.9, 0.1), 0.03),
        (np.linspace(0.5, 0.95, 600), 1 / 200, (0.6, 0.3, 0.1), 0.0),
        ([0.9] * 8 + [0.34] * 12 + [0.1] * 2, 0.3, (0.4, 0.3, 0.3), 0.15),
    ],
    ids=["unequal classes", "three votes a worker", "spammers"],
)
def test_crowds_beat_the_majority(accuracies, coverage, prior, gain):
    votes, labels = crowd(600, accuracies, coverage, prior)
    assert accuracy(aggregate(votes), labels) >= accuracy(majority_vote(votes), labels) + gain


def test_a_narrow_rule_beats_a_catch_all():
    labels = np.arange(3_000) % 3
    votes = one_class_rules(labels, [0.7, 0.4, 0.4], [0.7, 0.01, 0.01])
    assert accuracy(aggregate(votes), labels) > accuracy(majority_vote(votes), labels) + 0.1


def test_classes_and_prior_can_be_given():
    result = aggregate([["b", None], [None, None]], ["c", "b"], prior=[3, 1])
    assert result.labels[0] == "b"
    assert result.probs[1] == pytest.approx([0.75, 0.25])
    with pytest.raises(InputError, match="'1' votes for an unknown class, '2'"):
        aggregate(np.array([[0, 2]]), classes=2)


def test_sources_are_described_as_brute_force_has_them():
    accuracies = [0.9, 0.8, 0.75, 0.7, 0.5, 0.2]
    votes, labels = crowd(3_000, accuracies, 0.6)
    votes = np.hstack([votes, votes[:, :1]])
    cast = votes >= 0
    differs = ((votes[:, :, None] != votes[:, None]) & cast[:, None]).any(axis=2)
    sources = describe_sources(aggregate(votes), labels)
    assert np.allclose(sources["coverage"], cast.mean(axis=0))
    assert np.allclose(sources["overlap"], (cast & (cast.sum(axis=1)[:, None] > 1)).mean(axis=0))
    assert np.allclose(sources["conflict"], (cast & differs).mean(axis=0))
    assert np.allclose(sources["accuracy"], (votes == labels[:, None]).sum(0) / cast.sum(0))
    assert np.allclose(sources["estimated_accuracy"], [*accuracies, 0.9], atol=0.03)
    assert sources["copy_of"].dropna().to_dict() == {6: 0}
    assert describe_sources(aggregate(votes)).query("harmful").index.tolist() == [4, 5]


def test_a_rule_that_fires_at_random_is_suspect_until_labels_settle_it():
    labels = np.arange(3_000) % 3
    result = aggregate(one_class_rules(labels, [0.3] * 7, [0.01] * 6 + [0.3]))
    assert describe_sources(result).query("suspect").index.tolist() == [6]
    assert describe_sources(result, labels).query("harmful").index.tolist() == [6]


def test_the_rows_to_label_are_wrong_more_often_and_differ():
    votes, labels = crowd(3_000, [0.9, 0.8, 0.7, 0.7], 0.6)
    result = aggregate(votes)
    top = np.argsort(-rows_to_label(result))[:100]
    wrong = result.probs.argmax(axis=1) != labels
    assert wrong[top].mean() > 1.3 * wrong.mean()
    assert len(np.unique(votes[top], axis=0)) > 25


@pytest.mark.slow
def test_a_million_rows_by_100_sources_add_little_memory():
    votes = np.tile(crowd(10_000, np.linspace(0.55, 0.9, 100))[0].astype(np.int8), (100, 1))
    tracemalloc.start()
    aggregate(votes)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1e9


@pytest.mark.parametrize("blank", [0.05, 0.3])
def test_copies_that_skip_different_rows_still_count_once(blank):
    votes, labels = crowd(2_000, [0.9, 0.9, 0.6])
    votes = votes[:, [0, 1] + [2] * 6]
    votes[:, 2:][np.random.default_rng(0).random((2_000, 6)) < blank] = -1
    assert accuracy(aggregate(votes), labels) > 0.88


def test_good_workers_are_not_taken_for_copies():
    votes, _ = crowd(100, [0.95] * 30, 0.8)
    assert aggregate(votes).copies.tolist() == list(range(30))


def test_numbers_can_be_named_and_the_prior_binds_by_name():
    result = aggregate(np.array([[1], [-1]]), "spam,ham", prior={"ham": 3, "spam": 1})
    assert result.labels[0] == "ham"
    assert result.probs[1] == pytest.approx([0.25, 0.75])
