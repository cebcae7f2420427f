import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from trueup import InputError
from trueup.data import read_dataset
from trueup.data.columns import read_column
from trueup.data.labels import read_labels


@pytest.mark.parametrize(
    ("name", "cells", "kind"),
    [
        ("a", ["1", "2.5", "?", "NA"], "number"),
        ("a", ["A11", "A12", "A11", "A11"], "category"),
        ("a", ["9th", "11th", "HS-grad", "HS-grad", "9th"], "category"),
        ("zip", ["00501", "10001", "00501", "10001"], "category"),
        ("a", ["2024-01-05T10:00:00+02:00", "2024-03-01"], "date"),
        ("a", ["where is my card", "the app is broken", "I want a refund"], "text"),
        ("a", ["我的卡在哪里请帮我查一下", "这个应用程序总是打不开"], "text"),
        ("a", [f"c{n:x}z" for n in range(30)], "id"),
        ("a", list(range(30)), "id"),
        ("customer_id", [812, 17, 5530], "id"),
        ("store_id", [1, 2, 1, 2, 1], "number"),
        ("paid", [812, 17, 5530], "number"),
        ("a", [[0.1, 0.2], [0.3, 0.4]], "vector"),
    ],
)
def test_kinds_are_inferred(name, cells, kind):
    assert read_column(pd.Series(cells, name=name)).kind == kind


def test_numbers_as_accountants_and_word_processors_write_them():
    cells = [
        "(1,200.50)",
        "12-",
        "−3",
        "１２",
        "1 234 567",
        "€ 5",
        "1e3",
        "inf",
        "about 7",
        "4",
        *["1"] * 20,
    ]
    column = read_column(pd.Series(cells))
    np.testing.assert_array_equal(
        column.values[:9], [-1200.5, -12, -3, 12, 1234567, 5, 1000, np.nan, np.nan]
    )
    assert column.unreadable == {7: "inf", 8: "about 7"}


@given(
    st.lists(st.integers(-(10**11), 10**11), min_size=1), st.sampled_from([",.", ".,", " ,", "'."])
)
def test_grouped_numbers_round_trip(cents, marks):
    cells = [f"{amount / 100:,.2f}".translate(str.maketrans(",.", marks)) for amount in cents]
    values = read_column(pd.Series(cells), decimal=None).values
    np.testing.assert_allclose(values, np.array(cents) / 100)


@pytest.mark.parametrize(
    ("cells", "classes", "codes"),
    [
        (["cat", "Cat", "cat ", "dog", "", None, "nan"], ["cat", "dog"], [0, 0, 0, 1, -1, -1, -1]),
        (["1", "1.0", "10", "2", "NA"], [1, 2, 10], [0, 0, 2, 1, -1]),
        ([">50K", ">50K.", "<=50K"], ["<=50K", ">50K"], [1, 1, 0]),
        (["caf\u00e9", "cafe\u0301", "tea"], ["caf\u00e9", "tea"], [0, 0, 1]),
        (["EU", "NA", "None"], ["EU", "NA", "None"], [0, 1, 2]),
        (["007", "7"], ["007", "7"], [0, 1]),
        (["C", "C++", "C#"], ["C", "C#", "C++"], [0, 2, 1]),
        (["Y", "y", "N"], ["N", "Y"], [1, 1, 0]),
    ],
)
def test_labels_from_text(cells, classes, codes):
    labels = read_labels(pd.Series(cells), from_text=True)
    assert (labels.classes, labels.codes.tolist()) == (classes, codes)


def test_case_is_kept_in_an_alphabet_or_on_request():
    assert len(read_labels(pd.Series(list("abcdefghijklABCD" * 3))).classes) == 16
    assert read_labels(pd.Series(["Cat", "cat", "null"]), exact=True).classes == [
        "Cat",
        "cat",
        "null",
    ]


@pytest.mark.parametrize("cells", [[True, False], [3, -1], [0.5, 2.0], ["10", "9"]])
def test_labels_come_back_as_typed(cells):
    labels = read_labels(pd.Series(cells))
    pd.testing.assert_series_equal(labels.decode(labels.codes), pd.Series(cells))


def test_kinds_can_be_overridden(pets):
    dataset = read_dataset(pets, "KIND", ignore="coat", id="seen", kinds={"Height": "category"})
    assert [column.kind for column in dataset.columns] == [
        "number",
        "category",
        "ignore",
        "category",
        "id",
    ]
    with pytest.raises(InputError, match="Did you mean 'category'"):
        read_dataset(pets, "kind", kinds={"coat": "categorical"})
    with pytest.raises(InputError, match="No cell of column 'coat' is a number"):
        read_dataset(pets, "kind", kinds={"coat": "number"})
