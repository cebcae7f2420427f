"""The endpoint client against a local server, and hub language models on tiny random networks."""

import traceback

import pytest
import torch
import transformers
from chat_server import dribble, serving, silence

from trueup import InputError
from trueup.models.generation import Writer
from trueup.models.language import Endpoint, HubLanguageModel, open_language_model

KEY = "sk-made-up-for-this-test"
CHAT = [{"role": "user", "content": "a b c"}]


@pytest.fixture(autouse=True)
def key(monkeypatch):
    monkeypatch.setenv("TRUEUP_API_KEY", KEY)
    monkeypatch.setenv("no_proxy", "127.0.0.1")


@pytest.mark.parametrize("suffix", ["", "/", "/chat/completions"])
def test_the_request_is_a_chat_completion(suffix):
    with serving(" hello ") as server:
        assert open_language_model("tiny", server.url + suffix).reply(CHAT, 7) == "hello"
    (request,) = server.requests
    assert request.pop("headers")["Authorization"] == f"Bearer {KEY}"
    assert request == {
        "path": "/v1/chat/completions",
        "model": "tiny",
        "messages": CHAT,
        "temperature": 0,
        "max_tokens": 7,
    }


def test_another_services_key_is_not_sent(monkeypatch):
    monkeypatch.delenv("TRUEUP_API_KEY")
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    with serving("hello") as server:
        Endpoint(server.url, "tiny").reply(CHAT, 7)
    assert "Authorization" not in server.requests[0]["headers"]


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        (silence, "no answer in 0.2 seconds"),
        (dribble, "no answer in 0.2 seconds"),
        (lambda handler: None, "could not be reached"),
        ((401, f"wrong key {KEY[:12]}"), "Check TRUEUP_API_KEY"),
        ((500, f"\x1b[2J failed for {KEY}"), r"HTTP 500: \\x1b\[2J failed for \[key\]"),
        ((200, f"<html>{'x' * 185}{KEY}"), "not answer with a chat completion"),
        ((200, '{"choices": []}'), "not answer with a chat completion"),
        ((200, '{"choices": [{"message": {"content": null}}]}'), "not answer with a chat"),
        ((200, "[" * 100_000), "not answer with a chat completion"),
        ((302, "", {"Location": "/elsewhere"}), "HTTP 302"),
    ],
)
def test_a_failure_is_named_without_the_key(answer, message):
    timeout = 0.2 if answer in (silence, dribble) else 30
    with serving(answer) as server, pytest.raises(InputError, match=message) as caught:
        Endpoint(server.url, "tiny", timeout).reply(CHAT, 7)
    assert KEY[:7] not in "".join(traceback.format_exception(caught.value))


def test_a_key_that_comes_back_is_blanked():
    with serving(f"- {KEY}") as server:
        endpoint = Endpoint(server.url, "tiny")
        assert endpoint.reply(CHAT, 7) == "- [key]"
    assert KEY not in repr(endpoint) + endpoint.name


def test_a_key_with_a_line_break_is_refused_unseen(monkeypatch):
    monkeypatch.setenv("TRUEUP_API_KEY", f"{KEY}\nmore")
    with serving() as server, pytest.raises(InputError, match="line break") as caught:
        Endpoint(server.url, "tiny").reply(CHAT, 7)
    assert KEY not in str(caught.value)


@pytest.mark.parametrize(
    "form", ["ftp://{}/v1", "{}", "http://me:" + KEY + "@{}", "http://{}?key=" + KEY, "http://{}x"]
)
def test_an_address_must_be_plain(form):
    with serving() as server, pytest.raises(InputError, match="plain address") as caught:
        Endpoint(form.format(f"127.0.0.1:{server.server_port}"), "tiny")
    assert KEY not in str(caught.value)


def tiny_model(kind, template=None):
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *"abcdefgh"]
    tokenizer = transformers.BertTokenizer(vocab={word: at for at, word in enumerate(words)})
    tokenizer.chat_template = template
    tokenizer.save_pretrained("tiny")
    torch.manual_seed(0)
    sizes = {"vocab_size": len(words), "eos_token_id": None, "pad_token_id": 0}
    if kind == "decoder":
        config = transformers.GPT2Config(n_embd=16, n_layer=1, n_head=2, n_positions=32, **sizes)
        network = transformers.GPT2LMHeadModel(config)
    else:
        sizes |= {"d_model": 16, "d_ff": 16, "num_layers": 1, "decoder_start_token_id": 5}
        network = transformers.T5ForConditionalGeneration(transformers.T5Config(**sizes))
    network.save_pretrained("tiny")
    return tokenizer, network.eval()


def test_a_hub_model_continues_its_own_chat_format_greedily():
    template = "{% for turn in messages %}[CLS] {{ turn.content }} [SEP] {% endfor %}h"
    tokenizer, network = tiny_model("decoder", template)
    tokens = tokenizer("[CLS] a b c [SEP] h", add_special_tokens=False).input_ids
    assert Writer("tiny").tokenise([{"role": "user", "content": "a b[SEP]c"}]).tolist() == [tokens]
    for _ in range(3):
        tokens.append(int(network(torch.tensor([tokens])).logits[0, -1].argmax()))
    expected = tokenizer.decode(tokens[-3:], skip_special_tokens=True)
    assert HubLanguageModel("tiny").reply(CHAT, 3) == expected != ""
    with pytest.raises(InputError, match="too many for the language model"):
        HubLanguageModel("tiny").reply(CHAT * 10, 3)


def test_a_model_with_an_encoder_and_no_chat_format_answers():
    tiny_model("encoder and decoder")
    assert HubLanguageModel("tiny").reply(CHAT, 5) == "a a a a a"
    assert "a a a a" not in HubLanguageModel("tiny").reply(CHAT, 5, listing=True)


def test_a_folder_without_a_model_is_named(tmp_path):
    with pytest.raises(InputError, match="as a language model"):
        HubLanguageModel(str(tmp_path)).reply(CHAT, 3)
