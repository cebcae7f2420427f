import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from trueup import InputError
from trueup.data import read_dataset
from trueup.weak import aggregate, apply_rules, read_votes

MATRIX = np.array([[0, -1, 1], [-1, -1, -1], [1, 1, 0], [-1, 0, 0]] * 5)
matrices = arrays(np.int8, array_shapes(min_dims=2, max_dims=2), elements=st.integers(-1, 3))


def wide(cells=(-1, 0, 1)):
    return pd.DataFrame(np.array(cells, object)[MATRIX + 1], columns=["lf_a", "lf_b", "lf_c"])


@given(matrices)
def test_sparse_votes_equal_the_dense_matrix(matrix):
    votes = read_votes(matrix)
    dense = (matrix[:, votes.voter] == votes.choice) * 1.0
    table, values = np.arange(2.0 * dense.shape[1]).reshape(-1, 2), np.arange(len(matrix)) * 1.0
    assert np.array_equal(votes.to_matrix(), matrix)
    assert np.array_equal(votes.sum_rows(table), dense @ table)
    assert np.array_equal(votes.sum_ballots(values), values @ dense)
    assert np.array_equal(votes.together(), dense.T @ dense)
    assert np.array_equal(votes.take(np.array([0, -1, 0])).to_matrix()[[0, 2]], matrix[[0, 0]])


def test_votes_that_span_several_blocks(monkeypatch):
    whole = aggregate(MATRIX).probs
    monkeypatch.setattr("trueup.data.votes.WORKING_CELLS", 2)
    monkeypatch.setattr("trueup.numerics.arrays.WORKING_CELLS", 7)
    assert np.array_equal(read_votes(MATRIX).to_matrix(), MATRIX)
    assert np.allclose(aggregate(MATRIX).probs, whole)


@pytest.mark.parametrize(
    ("cells", "classes"),
    [
        ((-1, 0, 1), [0, 1]),
        ((np.nan, 0.0, 1.0), [0, 1]),
        ((-1.0, 0.0, 1.0), [0, 1]),
        ((None, "ham", "spam"), ["ham", "spam"]),
        (("ABSTAIN", "ham", "spam"), ["ham", "spam"]),
        ((-1, "ham", "spam"), ["ham", "spam"]),
    ],
)
@pytest.mark.parametrize("form", ["frame", "csv", "semicolons", "jsonl"])
def test_every_spelling_gives_the_same_votes(cells, classes, form):
    data = wide(cells).infer_objects().assign(size=np.arange(20) * 0.37)
    if form == "jsonl":
        data.to_json(data := "votes.jsonl", orient="records", lines=True)
    elif form != "frame":
        marks = {"sep": ";", "decimal": ","} if form == "semicolons" else {}
        data.to_csv(data := "votes.csv", index=False, **marks)
    dataset = read_dataset(data, votes="LF_*")
    assert np.array_equal(dataset.votes.to_matrix(), MATRIX)
    assert dataset.labels.classes == classes
    assert [column.name for column in dataset.columns] == ["size"]


def test_a_long_table_is_joined_by_id():
    row, source = np.nonzero(MATRIX >= 0)
    long = pd.DataFrame({"Task_ID": row + 100, "annotator": source, "answer": MATRIX[row, source]})
    long.sort_values("annotator").to_csv("long.csv", index=False)
    data = pd.DataFrame({"key": np.arange(100.0, 120), "size": np.arange(20) * 0.37})[::-1]
    dataset = read_dataset(data, id="key", votes="long.csv")
    assert np.array_equal(dataset.votes.to_matrix(), MATRIX[::-1])
    assert len(read_dataset("long.csv", votes="long.csv")) == 15
    assert aggregate(long).labels[103] == 0
    with pytest.raises(InputError, match="with --id"):
        read_dataset(data, votes="long.csv")
    with pytest.raises(InputError, match="No item of the votes"):
        read_dataset(data, id="size", votes="long.csv")


def test_a_repeated_vote_counts_once_and_a_contradicted_one_never():
    long = {"item": list("aaabb"), "worker": list("xxyxx"), "label": [0, 0, 1, 0, 1]}
    assert read_votes(long).to_matrix().tolist() == [[0, 1], [-1, -1]]


def test_labelling_functions_see_numbers_and_not_the_label():
    pd.DataFrame({"size": [0.5, 7.5, 9.5] * 5, "y": ["a", "b", "b"] * 5}).to_csv(
        "d.csv", index=False
    )
    rules = [lambda row: "b" if row.size > 5 else None, lambda row: "a" if row["size"] < 8 else -1]
    votes = read_dataset("d.csv", "y", votes=rules).votes
    assert votes.to_matrix()[:3].tolist() == [[-1, 0], [1, 0], [1, -1]]
    with pytest.raises(InputError, match="no column named 'y'"):
        read_dataset("d.csv", "y", votes=lambda row: row.y)


def test_a_function_that_raises_is_named_with_the_row():
    def ratio(row):
        return int(1 / row.size > 1)

    with pytest.raises(InputError, match="'ratio' failed on row 2: ZeroDivisionError"):
        apply_rules([ratio], pd.DataFrame({"size": [1, 2, 0, 3]}))


@pytest.mark.parametrize(
    ("votes", "message"),
    [
        (np.array([[0, 1], [-2, 1]]), "'0' votes for -2 in row 1"),
        ([[0.3, 0.7]], "votes for 0.3"),
        ([0, 1, 1], r"shape \(rows, sources\)"),
        ({"item": [1], "who": [2], "label": [0]}, "needs 'item', 'worker' and 'label'"),
        ({"a": [None], "b": [""]}, "every source abstains"),
    ],
)
def test_what_is_not_a_vote_is_refused(votes, message):
    with pytest.raises(InputError, match=message):
        read_votes(votes)


def test_a_pattern_must_match():
    with pytest.raises(InputError, match=r"'rule_\*' matches no column.*'lf_a'"):
        read_dataset(wide(), votes="rule_*")


@pytest.mark.parametrize(
    ("cells", "labels", "stranger"),
    [
        ((-1, 0, 7), [0, 1], "7"),
        ((None, "ham", "spma"), ["ham", "spam"], "spma"),
        ((-1, 0, 1), ["ham", "spam"], "0"),
    ],
)
def test_a_vote_for_an_unknown_class_is_refused(cells, labels, stranger):
    data = wide(cells).assign(y=pd.Series(labels, dtype=object))
    with pytest.raises(InputError, match=f"'lf_a' votes for an unknown class, '{stranger}'"):
        read_dataset(data, "y", votes="lf_*")


def test_a_class_that_a_few_labels_miss_is_accepted_unless_the_classes_are_listed():
    data = wide((None, "ham", "spam")).assign(y=pd.Series(["Ham", "Ham"]))
    assert read_dataset(data, "y", votes="lf_*").labels.classes == ["Ham", "spam"]
    with pytest.raises(InputError, match="unknown class, 'spam'"):
        read_dataset(data, "y", votes="lf_*", classes="ham,eggs")


@pytest.mark.parametrize("minus_one", ["\u22121", "(1)", "1-", "-1,0", "\uff0d\uff11"])
def test_minus_one_abstains_however_it_is_written(minus_one):
    wide((minus_one, "0", "1")).to_csv("votes.csv", sep=";", index=False)
    assert np.array_equal(read_votes("votes.csv").to_matrix(), MATRIX)


def test_a_row_without_votes_keeps_its_place_in_a_file_of_votes():
    wide((None, "a", "b"))[:18].to_csv("votes.csv", index=False)
    for votes in ("votes.csv", "lf_*"):
        assert np.array_equal(read_dataset("votes.csv", votes=votes).votes.to_matrix(), MATRIX[:18])
    np.savetxt("bare.csv", MATRIX, "%d", ",")
    with pytest.raises(InputError, match="Add a line of source names"):
        read_votes("bare.csv")


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        (["item", "worker", "answer", "label"], "label could be in any of 'answer', 'label'"),
        (["text_id", "rater", "label", "id"], "item could be in any of 'text_id', 'id'"),
    ],
)
def test_a_long_table_s_columns_are_not_guessed(columns, message):
    with pytest.raises(InputError, match=message):
        read_votes(pd.DataFrame([[0, 1, 0, 1], [1, 1, 1, 0]], columns=columns))


def test_a_long_table_can_hold_the_texts_too():
    long = pd.DataFrame({"item": [5, 4, 5], "worker": [1, 1, 2], "label": [0, 1, 1]})
    long = long.assign(text=["five", "four", "five"], seconds=[3, 4, 5])
    assert read_dataset(long, text="text", votes=long).texts.tolist() == ["five", "four"]


def test_items_must_number_an_array_s_rows_from_zero():
    long = pd.DataFrame({"item": [2, 0, 1], "worker": 0, "label": [1, 0, 0]})
    assert read_dataset(np.eye(3), votes=long).votes.to_matrix().tolist() == [[0], [0], [1]]
    with pytest.raises(InputError, match="row numbers from 0 to 2, which '3' is not"):
        read_dataset(np.eye(3), votes=long.assign(item=[3, 1, 2]))


def test_rows_behave_as_snorkel_s_do_and_numbers_stay_numbers():
    def shout(row):
        row.items = row.items.upper()
        return 2 if row["items"] == "A" else -1

    votes = apply_rules([shout], pd.DataFrame({"items": ["a", "b"]}, index=[7, 3]))
    assert votes.to_matrix().tolist() == [[2], [-1]]
    assert aggregate(votes).labels[7] == 2


def test_an_ignored_source_is_left_out():
    assert read_dataset(wide(), votes="lf_*", ignore="lf_b").votes.sources == ["lf_a", "lf_c"]


def test_slips_among_classes():
    def classes(cells, labels):
        data = wide(cells).assign(y=pd.Series(labels, dtype=object))
        return read_dataset(data, "y", votes="lf_*").labels.classes

    with pytest.raises(InputError, match="count from another number"):
        classes((-1, 0, 1), [1, 2])
    with pytest.raises(InputError, match="To abstain, leave the cell empty"):
        classes((None, "ham", "unsure"), ["ham", "spam"])
    with pytest.raises(InputError, match="label 'spma' has no votes"):
        classes((None, "ham", "spam"), ["ham", "spam"] * 3 + ["spma"])
    assert "card lost" in classes((None, "fee", "card lost"), ["fee", "card cost", "rate"])
