import csv
from pathlib import Path
from xml.etree import ElementTree

import pytest

import trueup


@pytest.fixture
def report(pets):
    return trueup.audit(pets, "kind")


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir()}


def test_other_files_stay_and_an_earlier_report_is_replaced(report, pets):
    Path("out").mkdir()
    Path("out/notes.txt").write_text("mine")
    trueup.audit(pets[:100], "kind").save("out")
    report.save("out")
    assert set(contents("out")) == {
        "notes.txt",
        "report.html",
        "report.json",
        "rows.csv",
        "junit.xml",
    }
    assert contents("out")["notes.txt"] == b"mine"
    assert contents("out")["rows.csv"].count(b"\n") == 301


@pytest.mark.parametrize("name", ["report.html", "report.json", "rows.csv", "junit.xml"])
@pytest.mark.parametrize("earlier_report", [False, True])
def test_a_file_of_the_users_is_never_replaced(report, name, earlier_report):
    Path("out").mkdir()
    if earlier_report:
        report.save("out")
    Path("out", name).write_text('{"my": "work"}')
    before = contents("out")
    with pytest.raises(trueup.InputError, match=name):
        report.save("out")
    assert contents("out") == before


def test_a_full_disk_leaves_the_earlier_report_whole(report, pets, monkeypatch):
    trueup.audit(pets[:100], "kind").save("out")
    before, write = contents("out"), Path.write_bytes

    def run_out_of_space(path, content):
        if path.name == "junit.xml":
            raise OSError(28, "No space left on device")
        return write(path, content)

    monkeypatch.setattr(Path, "write_bytes", run_out_of_space)
    with pytest.raises(trueup.InputError, match="No space"):
        report.save("out")
    assert contents("out") == before


@pytest.mark.parametrize(
    ("gate", "failures"), [("fail", {"labels"}), ("warn", {"labels", "schema"})]
)
def test_junit_follows_the_gate(pets, gate, failures):
    pets.loc[15:74, "kind"] = ["dog", "CAT"] * 30
    trueup.audit(pets, "kind", checks="labels,schema,balance").save("out", fail_on=gate)
    suite = ElementTree.parse("out/junit.xml").find("testsuite")
    assert {case.get("name") for case in suite if case.find("failure") is not None} == failures
    assert (suite.get("tests"), suite.get("failures")) == ("3", str(len(failures)))


def test_the_users_text_stays_text_in_a_spreadsheet_a_terminal_and_xml(pets):
    pets["kind"] = pets["kind"].map({"cat": "=SUM(A1)", "dog": "[red]\x1b[2J<&"})
    pets["tag"] = ["-5", "@x", "+1+1"] * 100
    report = trueup.audit(pets, "kind", id="tag")
    report.save("out")
    rows = list(csv.DictReader(Path("out/rows.csv").read_text().splitlines()))
    assert {row["id"] for row in rows} == {"-5", "'@x", "'+1+1"}
    assert "'=SUM(A1)" in {row["label"] for row in rows}
    assert "=SUM(A1)" in set(report.rows["label"])
    assert "[red]\\x1b[2J" in repr(report)
    assert ElementTree.parse("out/junit.xml").getroot().tag == "testsuites"
