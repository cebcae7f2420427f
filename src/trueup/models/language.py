"""Ask a language model: one from Hugging Face, or the user's OpenAI-compatible endpoint."""

from __future__ import annotations

import json
import math
import os
import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from http.client import HTTPException
from typing import Any, Literal, Protocol, TypedDict
from urllib.error import HTTPError
from urllib.parse import urlsplit
from urllib.request import HTTPRedirectHandler, Request, build_opener

from trueup.errors import InputError, printable, require_deep
from trueup.models.encoders import model_folder

LANGUAGE_MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
KEY_VARIABLE = "TRUEUP_API_KEY"

_MOST_BYTES = 1 << 22
_EXCERPT = 200
_SHORTEST_SECRET = 8  # local servers take placeholders such as "x", which also occur in words


class Message(TypedDict):
    """One turn of a chat."""

    role: Literal["system", "user", "assistant"]
    content: str


class LanguageModel(Protocol):
    """Anything that continues a chat."""

    @property
    def name(self) -> str:
        """What tells its answers from another model's in a cache."""

    def reply(self, messages: Sequence[Message], most_tokens: int, *, listing: bool = False) -> str:
        """The likeliest next turn. ``listing`` hints that it is a list of distinct items."""


def open_language_model(
    name: str | None = None, endpoint: str | None = None, timeout: float = 120
) -> LanguageModel:
    """The model of that name at an endpoint, or else on Hugging Face or in a folder."""
    if endpoint is None:
        return HubLanguageModel(name or LANGUAGE_MODEL)
    if not name:
        raise InputError("Name the endpoint's model with --language-model.")
    return Endpoint(endpoint, name, timeout)


def excerpt(answer: str) -> str:
    """The start of an answer, fit for a message."""
    line = " ".join(answer.split())
    return printable(line[:_EXCERPT]) + "..." * (len(line) > _EXCERPT)


@dataclass(frozen=True)
class HubLanguageModel:
    """An instruction-tuned model that runs here. It is fetched and loaded when first asked.

    Attributes:
        name: A Hugging Face name or folder.
    """

    name: str = LANGUAGE_MODEL

    def reply(self, messages: Sequence[Message], most_tokens: int, *, listing: bool = False) -> str:
        """The next turn, by greedy decoding."""
        return self._writer.reply(messages, most_tokens, listing)

    @cached_property
    def _writer(self) -> Any:
        require_deep(f"The language model '{self.name}'", "(or use --endpoint).")
        folder = model_folder(self.name, "language model")
        from trueup.models.generation import Writer

        try:
            return Writer(folder)
        except Exception as error:  # transformers and safetensors share no base class
            raise InputError(
                f"Cannot load '{self.name}' as a language model: {excerpt(str(error))}"
            ) from error


class _NoRedirects(HTTPRedirectHandler):
    """A redirect would carry the key to an address that the user did not name."""

    def redirect_request(self, *_: Any, **__: Any) -> None:
        return None


@dataclass(frozen=True)
class Endpoint:
    """A server with OpenAI's chat API. Its key, if it needs one, is ``$TRUEUP_API_KEY``.

    The key is read for each request and never kept, and is blanked in whatever comes back.

    Attributes:
        url: The base address, as ``http://localhost:8000/v1``.
        model: The server's name for the model.
        timeout: Seconds to wait for an answer.
    """

    url: str
    model: str
    timeout: float = 120

    def __post_init__(self) -> None:
        try:
            parts = urlsplit(self.url)
            valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            valid = False
        if not valid or any(mark in self.url for mark in "@?# "):  # not shown: it may hold a key
            raise InputError(
                "The endpoint must be a plain address such as http://localhost:8000/v1. Put its "
                f"key, if it needs one, in the environment variable {KEY_VARIABLE}."
            )
        if not 0 < self.timeout < math.inf:
            raise InputError("The timeout must be a number of seconds over 0.")

    @property
    def name(self) -> str:
        """The model, and where it is."""
        return f"{self.model} at {self.url}"

    def reply(self, messages: Sequence[Message], most_tokens: int, *, listing: bool = False) -> str:
        """The next turn, at temperature 0.

        Raises:
            InputError: If the server is not reached, is too slow, refuses, or answers out of form.
        """
        question = {"messages": list(messages), "temperature": 0, "max_tokens": most_tokens}
        try:
            status, body = self._post(json.dumps({"model": self.model} | question).encode())
        except (OSError, HTTPException, UnicodeError) as error:
            reason = getattr(error, "reason", error)
            if isinstance(reason, TimeoutError):
                raise self._failure(
                    f"gave no answer in {self.timeout:g} seconds. Allow more with --timeout."
                ) from None
            raise self._failure("could not be reached:", str(reason)) from None
        if status in (401, 403):  # whose text often quotes part of the key
            raise self._failure(f"refused access (HTTP {status}). Check {KEY_VARIABLE}.")
        if status != 200:
            raise self._failure(f"answered HTTP {status}:", body)
        try:
            return _without_key(json.loads(body)["choices"][0]["message"]["content"].strip())
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
            raise self._failure("did not answer with a chat completion, but:", body) from None

    def _post(self, content: bytes) -> tuple[int, str]:
        address = self.url.rstrip("/").removesuffix("/chat/completions") + "/chat/completions"
        headers = {"Content-Type": "application/json", "User-Agent": "trueup"}
        if key := _key():
            headers["Authorization"] = f"Bearer {key}"
        deadline, body = time.monotonic() + self.timeout, b""
        try:
            request = Request(address, content, headers)
            response = build_opener(_NoRedirects).open(request, timeout=self.timeout)
        except HTTPError as refusal:
            response = refusal
        with response:
            while len(body) < _MOST_BYTES and (part := response.read1(1 << 16)):
                if time.monotonic() > deadline:  # the socket's timeout restarts with every byte
                    raise TimeoutError
                body += part
        return response.status, body.decode(errors="replace")

    def _failure(self, what: str, said: str = "") -> InputError:
        return InputError(f"The endpoint {self.url} {what} {excerpt(_without_key(said))}".strip())


def _key() -> str:
    key = os.environ.get(KEY_VARIABLE, "").strip()
    if not (key.isascii() and key.isprintable()):  # the HTTP client would quote it in its error
        raise InputError(f"{KEY_VARIABLE} holds a line break or another character that no key has.")
    return key


def _without_key(text: str) -> str:
    key = _key()
    return text.replace(key, "[key]") if len(key) >= _SHORTEST_SECRET else text
