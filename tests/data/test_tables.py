"""A table gives the same data set however it was saved."""

from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest

from trueup import InputError
from trueup.data import limits, read_dataset


def assert_same(dataset, expected):
    np.testing.assert_array_equal(dataset.labels.codes, expected.labels.codes)
    assert dataset.labels.classes == expected.labels.classes
    for ours, theirs in zip(dataset.feature_columns, expected.feature_columns, strict=True):
        assert (ours.name.lower(), ours.kind) == (theirs.name, theirs.kind)
        np.testing.assert_allclose(ours.values, theirs.values)


def csv(frame, **options):
    return frame.to_csv(index=False, **options)


def below_header(text, line):
    return text.replace("\n", f"\n{line}\n", 1)


SPELLINGS = {
    "plain": csv,
    "byte order mark": lambda f: "\ufeff" + csv(f),
    "windows": lambda f: csv(f, lineterminator="\r\n"),
    "old mac": lambda f: csv(f, lineterminator="\r"),
    "tabs": lambda f: csv(f, sep="\t"),
    "bars": lambda f: csv(f, sep="|"),
    "spaces": lambda f: csv(f).replace(",", " , "),
    "german": lambda f: csv(f, sep=";", decimal=",", date_format="%d.%m.%Y"),
    "thousands": lambda f: csv(f.assign(weight=f.weight.map("{:,.1f}".format))),
    "currency and unit": lambda f: csv(
        f.assign(weight=f.weight.map("${}".format), height=f.height.map("{} cm".format))
    ),
    "month first": lambda f: csv(f, date_format="%m/%d/%Y"),
    "day first": lambda f: csv(f, date_format="%d/%m/%Y"),
    "month names": lambda f: csv(f, date_format="%d %b %Y"),
    "capitals": lambda f: csv(f.rename(columns=str.upper).assign(COAT=f.coat.str.title())),
    "reversed columns": lambda f: csv(f.iloc[:, ::-1]),
    "saved index": lambda f: f.to_csv(),
    "title": lambda f: "Pets of 2021\n\nExported by,admin\n" + csv(f),
    "group names": lambda f: "Body,,Other,,,\n" + csv(f),
    "excel's separator line": lambda f: "sep=;\n" + csv(f, sep=";"),
    "empty rows": lambda f: below_header(csv(f), "\n  \n,,,,,") + ",,,,,\n\n",
    "trailing separator": lambda f: csv(f).replace("\n", ",\n"),
    "units": lambda f: below_header(csv(f), "g,cm,,,,"),
    "totals": lambda f: csv(f) + "Total,9000,,,,\n",
    "two files joined": lambda f: csv(f[:100]) + csv(f[100:]),
    "code fence": lambda f: f"```csv\n{csv(f)}```\n",
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_text_files_as_people_save_them(pets, spelling):
    Path("pets.CSV").write_bytes(SPELLINGS[spelling](pets).encode())
    assert_same(read_dataset("pets.CSV", "kind"), read_dataset(pets, "kind"))


def test_every_format_gives_the_same_data(pets):
    pets.to_parquet("pets.parquet")
    pets.to_json("pets.jsonl", orient="records", lines=True, date_format="iso")
    with pd.ExcelWriter("pets.xlsx") as book:
        pd.DataFrame({"read me": ["notes"]}).to_excel(book, sheet_name="notes")
        pets.to_excel(book, sheet_name="data", index=False, startrow=2, startcol=1)
    for source in ("pets.parquet", "pets.jsonl", "pets.xlsx", pl.from_pandas(pets)):
        assert_same(read_dataset(source, "kind"), read_dataset(pets, "kind"))


def test_unquoted_tab_separated_text_keeps_its_quotes():
    Path("t.tsv").write_text('text\ty\n"Great" film\ta\n"never closed\tb\nplain\ta\n')
    texts = read_dataset("t.tsv", "y", text="text").texts
    assert texts.tolist() == ['"Great" film', '"never closed', "plain"]


def test_line_breaks_and_separators_inside_quotes_are_text():
    frame = pd.DataFrame(
        {"text": [f"a; b; {n}\nc, d; e\n\nf; g" for n in range(30)], "y": [0, 1] * 15}
    )
    frame.to_csv("t.csv", index=False)
    assert read_dataset("t.csv", "y").texts.tolist() == frame["text"].tolist()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (b"\n \n", "is empty"),
        (b"x,y\n", "no rows"),
        (b"x,y\n1,a\n2,a\n", "only one class, 'a'"),
        (b"x,y\n1,\n2,\n", "all empty"),
        (b"x,yy\n1,a\n2,b\n", "Did you mean 'yy'"),
        (b"x,y\n1,a\n2,5,b\n3,a\n", "Line 3"),
        (b'x,y\n1,a\n"2,b\n3,a\n', "never closed"),
        (b"x,y\n1,caf\xe9\n2,b\n", "--encoding"),
        (b"y,x,y\na,1,b\nb,2,b\n", "Two different columns"),
        (b"x,y\n01/02/2024,a\n03/04/2024,b\n", "x=date-dmy"),
        (b"x;y\n1,234;a\n987;b\n", "--decimal"),
        (b"x,y\n" + b"".join(b"1,%d.5\n" % n for n in range(50)), "like an id or a measurement"),
    ],
)
def test_bad_files_are_refused_with_the_cause(content, cause):
    Path("bad.csv").write_bytes(content)
    with pytest.raises(InputError, match=cause):
        read_dataset("bad.csv", "y")


@pytest.mark.parametrize("name", ["a.parquet", "a.xlsx", "a.jsonl", "a.npz", "a.pkl"])
def test_a_damaged_or_unknown_file_is_named(name):
    Path(name).write_bytes(b"not what the name says")
    with pytest.raises(InputError, match=name):
        read_dataset(name, "y")


def test_the_options_settle_what_is_ambiguous():
    Path("t.csv").write_bytes("x;on;y\n1,234;01/02/1970;é\n987;03/01/1970;b\n".encode("cp1252"))
    dataset = read_dataset("t.csv", "y", decimal=",", kinds={"on": "date-dmy"}, encoding="cp1252")
    assert [column.values.tolist() for column in dataset.columns] == [[1.234, 987], [31, 2]]
    assert dataset.labels.classes == ["b", "é"]


@pytest.mark.parametrize("limit", ["ROWS", "TABLE_FILE_BYTES", "CLASSES"])
def test_input_past_a_limit_is_refused(pets, monkeypatch, limit):
    pets.to_csv("pets.csv")
    monkeypatch.setattr(limits, limit, 1)
    with pytest.raises(InputError, match="the limit is 1"):
        read_dataset("pets.csv", "kind")
