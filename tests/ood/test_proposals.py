"""EOE's questions and its file of answers, against a local server."""

import json
from pathlib import Path

import pytest
from chat_server import serving, silence

from trueup import InputError
from trueup.models.language import Endpoint
from trueup.ood.zero_shot import Proposals

CLASSES, FILE = ["cat", "Dog"], Path("proposals.json")


@pytest.fixture(autouse=True)
def direct(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")


def ask(server, kind, classes=CLASSES, timeout=30, **options):
    model = Endpoint(server.url, "tiny", timeout)
    return Proposals(kind, model, **{"file": FILE} | options).names(classes, "images")


def questions(server):
    return [request["messages"][-1]["content"] for request in server.requests]


def test_near_asks_about_each_class_and_drops_repeats_and_classes():
    with serving(
        "- lynx\n- Cats\n- fox\n- owl\n- hare", "1. Fox\n2. **hot dog**: a snack"
    ) as server:
        assert ask(server, "near") == ["lynx", "fox", "owl", "hot dog"]
    assert ['"cat"' in question for question in questions(server)] == [True, False]


def test_far_goes_by_families_in_rounds_until_nothing_is_new():
    with serving("- pets", "- rug\n- pets", "- mop\n- rug", "- mop") as server:
        assert ask(server, "far") == ["rug", "mop"]
    _, first, _, last = questions(server)
    assert '"pets"' in first
    assert '"cat"' not in first
    assert 'Leave out "rug", "mop"' in last


def test_fine_grained_stops_at_its_count_or_when_there_are_no_more():
    with serving("- a\n- b\n- c", "- d", "- None") as server:
        assert ask(server, "fine-grained", count=2) == ["a", "b"]
        assert ask(server, "fine-grained", file=None) == ["d"]
    assert '"cat", "dog"' in questions(server)[0]


def test_a_class_name_stays_text_in_the_question():
    with serving("- fox") as server:
        ask(server, "near", ['{count} "cat"\n- stop'])
    assert r'"{count} \"cat\" - stop"' in questions(server)[0]


def test_edits_hold_and_nothing_is_asked_twice():
    with serving("- lynx", "- wolf") as server:
        ask(server, "near")
        edited = FILE.read_text().replace('"lynx"', '"sofa", "teapot"')
        FILE.write_text(edited)
        assert ask(server, "near", CLASSES[::-1]) == ["sofa", "teapot", "wolf"]
    assert FILE.read_text() == edited


@pytest.mark.parametrize(
    ("failure", "message"),
    [
        (silence, "no answer in"),
        ("Sorry, I cannot help with that.", "no list of names, but: 'Sorry"),
        ("- ???\n- 42", "no list of names"),
        ((200, "<html>"), "not answer with a chat completion"),
    ],
)
def test_a_failure_keeps_the_answers_so_far_and_the_next_run_resumes(failure, message):
    with serving("- lynx", failure, "- wolf") as server:
        with pytest.raises(InputError, match=f"(?s){message}.*kept in proposals.json"):
            ask(server, "near", timeout=1)
        assert json.loads(FILE.read_text())["answers"] == {"like cat": ["lynx"]}
        assert ask(server, "near") == ["lynx", "wolf"]


def test_answers_that_only_repeat_the_classes_are_an_error():
    with (
        serving("- cat", "- dogs") as server,
        pytest.raises(InputError, match="anything but a class"),
    ):
        ask(server, "near")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"lynx"', "lynx", "Cannot read"),
        ('"lynx"', "3", "lists of names"),
        ('"dog"', '"bird"', "in their classes"),
        ('"near"', '"far"', "in their kind"),
    ],
)
def test_a_file_that_does_not_fit_is_named_and_left_alone(old, new, message):
    with serving("- lynx", "- wolf") as server:
        ask(server, "near")
        FILE.write_text(edited := FILE.read_text().replace(old, new))
        with pytest.raises(InputError, match=message):
            ask(server, "near")
    assert FILE.read_text() == edited
