"""Run a Hugging Face language model. Needs the ``deep`` extra."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
import transformers

from trueup.errors import InputError
from trueup.models.hub import inference_place, load_network


class Writer:
    """A decoder, or an encoder with a decoder, that continues a chat greedily."""

    def __init__(self, folder: Path) -> None:
        self._config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=False)
        kind = "Seq2SeqLM" if self._config.is_encoder_decoder else "CausalLM"
        device, dtype = inference_place()
        self._network = load_network(f"AutoModelFor{kind}", folder, dtype).to(device).eval()
        self._tokenizer = transformers.AutoTokenizer.from_pretrained(
            folder, trust_remote_code=False
        )

    @torch.inference_mode()
    def reply(self, messages: Sequence[Mapping[str, Any]], most_tokens: int, listing: bool) -> str:
        """The next turn. Small models list in circles, so a listing repeats no three tokens."""
        tokens = self.tokenise(messages).to(self._network.device)
        length = tokens.shape[1]
        room = getattr(self._config, "max_position_embeddings", math.inf) - length
        if room < 1:
            raise InputError(
                f"The question has {length:,} tokens: too many for the language model."
            )
        start = 1 if self._config.is_encoder_decoder else length
        ban = transformers.NoRepeatNGramLogitsProcessor(3)
        bans = [lambda ids, scores: ban(ids[:, start:], scores)] if listing else []
        output = self._network.generate(
            tokens,
            attention_mask=torch.ones_like(tokens),
            max_new_tokens=min(most_tokens, room),
            do_sample=False,
            logits_processor=bans,
        )
        return self._tokenizer.decode(output[0, start:], skip_special_tokens=True).strip()

    def tokenise(self, messages: Sequence[Mapping[str, Any]]) -> torch.Tensor:
        """A chat in the model's own format, or else as a plain transcript."""
        turns = [{**message, "content": self._as_text(message["content"])} for message in messages]
        if self._tokenizer.chat_template:
            return self._tokenizer.apply_chat_template(
                turns, add_generation_prompt=True, return_dict=True, return_tensors="pt"
            )["input_ids"]
        transcript = "".join(f"{turn['role']}: {turn['content']}\n" for turn in turns)
        return self._tokenizer(f"{transcript}assistant:", return_tensors="pt")["input_ids"]

    def _as_text(self, content: str) -> str:
        """Without the tokenizer's control tokens, by which a user's text could end its turn."""
        for token in self._tokenizer.added_tokens_decoder.values():
            if token.special:
                content = content.replace(token.content, " ")
        return content
