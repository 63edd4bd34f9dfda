"""NVIDIA's Parakeet TDT: a FastConformer and a small LSTM, which write subwords with durations."""

import json
import logging
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import regex
import torch
import transformers
from tokenizers import Tokenizer
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from eartune.audio.decoding import SAMPLE_RATE_HZ
from eartune.devices import upload
from eartune.errors import damaged
from eartune.recognizers.base import cap_characters
from eartune.recognizers.ctc.subwords import WORD_START
from eartune.recognizers.families import FAMILIES
from eartune.recognizers.frames import FrameRecognizer, config_for_training, list_letters
from eartune.recognizers.model_files import ModelFiles
from eartune.recognizers.preference import TokenBias
from eartune.recognizers.pretrained import load_pretrained
from eartune.recognizers.protocol import Guide, Label, TokenLoss, Transcript, Waveform
from eartune.recognizers.transducer.decoding import Emission, Memory, decode_greedily, timed_words
from eartune.recognizers.transducer.loss import Joint, transducer_loss

log = logging.getLogger(__name__)

SOFT_HYPHEN = "\xad"
MAX_STOCK_STEPS = 5_000
LANGUAGES_OF_V3 = "bg cs da de el en es et fi fr hr hu it lt lv mt nl pl pt ro ru sk sl sv uk"
_APOSTROPHE = regex.compile(r"(?<=\w)[’‘](?=\w)")
_UNSPOKEN = regex.compile(r"[\p{Terminal_Punctuation}\p{Quotation_Mark}\p{Ps}\p{Pe}\p{Pd}\p{Cf}]+")


class ParakeetTdtRecognizer(FrameRecognizer):
    """The base class has the arguments. Adapters go into the encoder, which is 98% of the model."""

    family = FAMILIES["parakeet_tdt"]
    projections = ("q_proj", "k_proj", "v_proj", "o_proj", "linear1", "linear2")
    prefers_sentence_case = True
    takes_beams = False

    def load(self, files: ModelFiles) -> tuple[Any, Any]:
        config = config_for_training(files)
        model, _ = load_pretrained(transformers.AutoModelForTDT, files, config=config)
        processor = transformers.AutoProcessor.from_pretrained(
            files.folder, trust_remote_code=False
        )
        self._read_tokens(processor.tokenizer, config.blank_token_id)
        if "<|bg|>" in self._ids:  # the English models have no tokens for languages
            self.known_languages = LANGUAGES_OF_V3.split()
        return model, processor

    @property
    def extractor(self) -> Any:
        return self.processor.feature_extractor

    @property
    def decoder(self) -> None:
        """Its LSTM takes no adapter."""

    @property
    def frame_seconds(self) -> float:
        samples = self.extractor.hop_length * self.model.config.encoder_config.subsampling_factor
        return float(samples / SAMPLE_RATE_HZ)

    def count_frames(self, input_lengths: Tensor) -> Tensor:
        frames: Tensor = self.model.encoder._get_subsampling_output_length(input_lengths)
        return frames

    def frames_of(self, features: Tensor, mask: Tensor) -> Tensor:
        frames: Tensor = self.model.get_audio_features(features, mask).pooler_output
        return frames

    def meet_labels(self, texts: Iterable[str]) -> None:
        characters = {character for text in texts for character in self._normalized(text)}
        lacking = sorted(characters - self._ids.keys() - {" "})
        # A semicolon or a quote is not worth training the whole head for.
        if _UNSPOKEN.fullmatch("".join(lacking)):
            log.info(f"{self.name} lacks these marks, so labels lose them: {list_letters(lacking)}")
        elif lacking:
            log.info(f"{self.name} gains the letters that it lacks: {list_letters(lacking)}")
            self._add_letters(lacking)

    def load_vocabulary(self, adapter_folder: Path) -> None:
        if (path := adapter_folder / "tokenizer.json").exists():
            try:
                ids = Tokenizer.from_file(str(path)).get_vocab()
            except Exception as error:  # the tokenizers library raises no narrower class
                raise damaged(path, error) from error
            if letters := sorted(ids.keys() - self._ids.keys(), key=ids.__getitem__):
                self._add_letters(letters)

    def loss(
        self, encoded: list[Tensor], labels: Sequence[Label | None], label_smoothing: float = 0.0
    ) -> TokenLoss:
        device, blank = self.model.device, self._joint.blank
        rows = [row for row, label in enumerate(labels) if isinstance(label, str)]
        rows.sort(key=lambda row: isinstance(labels[row], Guide))
        taught = sum(not isinstance(labels[row], Guide) for row in rows)
        if not rows:
            nothing = encoded[0].float().sum() * 0  # in the graph even so
            return TokenLoss(nothing, 0, nothing.detach())
        # The blank stands for the start of the text too, and for its end.
        framed = [torch.tensor([blank, *self._token_ids(str(labels[r])), blank]) for r in rows]
        padded = upload(pad_sequence(framed, batch_first=True), device)
        targets = [own[1 : len(ids)] for own, ids in zip(padded, framed, strict=True)]
        with self.precision():
            every_state, _ = self._predict(padded[:, :-1], None)
            states = [own[: len(ids)] for own, ids in zip(every_state, targets, strict=True)]
            frames = [encoded[row] for row in rows]
            losses, logits = transducer_loss(self._joint, frames, states, targets)
        own_logits = torch.cat([logits[0][:0], *logits[:taught]])
        expected, total = torch.cat([targets[0][:0], *targets[:taught]]), losses[:taught].sum()
        if label_smoothing:
            uniform = -own_logits.log_softmax(dim=-1).mean(dim=-1).sum()
            total = torch.lerp(total, uniform, label_smoothing)
        correct = (own_logits.argmax(dim=-1) == expected).sum()
        return TokenLoss(total, len(expected), correct, own_logits, logits[taught:])

    def transcribe(self, encoded: list[Tensor]) -> list[Transcript]:
        return [transcript for transcript, _ in self._decode(encoded)]

    @torch.no_grad()
    def transcribe_words(self, clips: Sequence[Waveform], language: str) -> list[Transcript]:
        return [
            replace(transcript, words=timed_words(emitted, self._piece, self.frame_seconds))
            for transcript, emitted in self._decode(self.encode(clips, [language] * len(clips)))
        ]

    def pipeline_options(self, language: str) -> dict[str, Any]:
        return {"generate_kwargs": {"max_new_tokens": MAX_STOCK_STEPS}}

    @property
    def _joint(self) -> Joint:
        config = self.model.config
        return Joint(self.model.joint, config.blank_token_id, config.durations)

    def _predict(self, token_ids: Tensor, memory: Memory | None) -> tuple[Tensor, Memory]:
        predictor = self.model.decoder
        with torch.autocast(token_ids.device.type, enabled=False):  # rounding adds up in an LSTM
            outputs, moved = predictor.lstm(predictor.embedding(token_ids), memory)
        return predictor.decoder_projector(outputs), moved

    @torch.no_grad()
    def _decode(self, encoded: list[Tensor]) -> list[tuple[Transcript, list[Emission]]]:
        if not encoded:
            return []
        caps = [cap_characters(len(frames) * self.frame_seconds) for frames in encoded]

        def is_too_long(row: int, token_ids: list[int]) -> bool:
            return max(len(token_ids), len(self._text(token_ids))) > caps[row]

        bias = TokenBias(self.preference, self._text, end=None) if self.preference else None
        with self.precision():
            found = decode_greedily(self._joint, self._predict, encoded, is_too_long, bias)
        written = ([each.token_id for each in emitted] for emitted in found)
        transcripts = [Transcript(self._text(w), is_too_long(r, w)) for r, w in enumerate(written)]
        return list(zip(transcripts, found, strict=True))

    def _read_tokens(self, tokenizer: Any, blank: int) -> None:
        self._tokenizer, self._ids = tokenizer.backend_tokenizer, tokenizer.get_vocab()
        silent = {*tokenizer.all_special_ids, blank}
        self._pieces: dict[int, str] = {
            token_id: token.replace(WORD_START, " ")
            for token, token_id in self._ids.items()
            if token_id not in silent
        }

    def _piece(self, token_id: int) -> str:
        return self._pieces.get(token_id, "")

    def _text(self, token_ids: Sequence[int]) -> str:
        return " ".join("".join(map(self._piece, token_ids)).split())

    def _normalized(self, text: str) -> str:
        text = _APOSTROPHE.sub("'", text).replace(SOFT_HYPHEN, "")
        normalizer = self._tokenizer.normalizer
        return " ".join((normalizer.normalize_str(text) if normalizer else text).split())

    def _token_ids(self, text: str) -> list[int]:
        """Word by word, so that text which looks like a control token stays text."""
        known = "".join(each if each in self._ids else " " for each in self._normalized(text))
        tokenize = self._tokenizer.model.tokenize
        return [token.id for word in known.split() for token in tokenize(WORD_START + word)]

    def _add_letters(self, letters: Sequence[str]) -> None:
        """Each gets the mean of the tokens' rows, which is never the likeliest until it trains."""
        model, old = self.model, self.processor.tokenizer
        known = model.config.vocab_size
        stored = json.loads(self._tokenizer.to_str())
        stored["model"]["vocab"] = self._ids | {each: i for i, each in enumerate(letters, known)}
        self.processor.tokenizer = type(old)(
            tokenizer_object=Tokenizer.from_str(json.dumps(stored)), **old.special_tokens_map
        )
        self._read_tokens(self.processor.tokenizer, model.config.blank_token_id)

        def grown(rows: Tensor) -> nn.Parameter:
            new = rows[:known].mean(dim=0).expand(len(letters), *rows.shape[1:])
            return nn.Parameter(torch.cat([rows[:known], new, rows[known:]]).detach())

        embedding, head = model.decoder.embedding, model.joint.head
        embedding.weight, head.weight, head.bias = map(
            grown, (embedding.weight, head.weight, head.bias)
        )
        model.config.vocab_size = embedding.num_embeddings = known + len(letters)
        head.out_features = len(head.bias)
        # Stock decoding keeps the durations' logits from being taken for tokens by these.
        model.generation_config.suppress_tokens = list(range(known + len(letters), len(head.bias)))
        self.new_modules = ("decoder.embedding", "joint.head")
