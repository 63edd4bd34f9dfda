"""What eartune needs from a speech model, with the defaults that a new family starts from."""

import json
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any, ClassVar, Generic, Self, TypeVar, cast

import torch
from torch import nn

from eartune.corpora import ModelLimits
from eartune.devices import HALF_TYPES, avoid_cudnn_attention, computing_like
from eartune.errors import EartuneError
from eartune.recognizers.cpu_speed import speed_up_on_cpu
from eartune.recognizers.families import Family, advice_for
from eartune.recognizers.model_files import ModelFiles, fetch_model
from eartune.recognizers.preference import TextPreference, written_forms
from eartune.recognizers.pretrained import weights_fingerprint
from eartune.recognizers.protocol import (
    FeatureAugmentation,
    Label,
    Taught,
    TokenLoss,
    Transcript,
    Waveform,
)

# Decoding is capped in characters, since a second of speech is 4 of Whisper's tokens in English and
# 40 in Malayalam, while the fastest speech in any script stays under this many characters.
CAP_CHARACTERS_PER_SECOND = 30
CAP_BASE_CHARACTERS = 32

Encoded = TypeVar("Encoded")


class BaseListener(ABC, Generic[Encoded]):
    """A model that decodes. Given `encode` and `transcribe`, it takes recordings of any length."""

    name: str
    limits: ModelLimits
    task = "transcribe"  # or translate
    language: str | None = None  # the one that its checkpoint was made for, if that names one
    takes_language = False  # whether it has to be told which language is spoken
    beams = 1  # 1 is greedy
    takes_beams = True
    takes_preference = False  # whether `transcribe` heeds `preference`, for --terms and --lm
    term_bonus = 0.35  # in nats a byte
    usual_lm_weight = 0.1  # where no validation clips can choose one
    preference: TextPreference | None = None  # what `transcribe` adds to the audio's evidence
    window = "full"  # or the name of the shorter one that `encode` uses

    @property
    def translates_into(self) -> str | None:
        """The language that it writes whatever it hears; None if it transcribes."""
        return "en" if self.task == "translate" else None

    @abstractmethod
    def encode(
        self,
        waveforms: Sequence[Waveform],
        languages: Sequence[str],
        *,
        augment: FeatureAugmentation | None = None,
    ) -> Encoded:
        """Whatever `transcribe` and `loss` need of these clips."""

    @abstractmethod
    def transcribe(self, encoded: Encoded) -> list[Transcript]:
        """Each clip's text, which must not depend on the other clips."""

    def encode_at_full_window(
        self, waveforms: Sequence[Waveform], languages: Sequence[str]
    ) -> Encoded:
        """As other tools run the model. Only one with a shorter `window` has to override this."""
        return self.encode(waveforms, languages)

    def resolve_language(self, language: str) -> str:
        """The model's own code for a language, or an error that says what to use."""
        return language

    def language_chances(self, waveforms: Sequence[Waveform]) -> list[dict[str, float]]:
        """For each clip, how likely each of the model's languages is. Empty if it takes none."""
        return []

    def detect_language(self, waveforms: Sequence[Waveform]) -> str | None:
        totals: Counter[str] = Counter()
        for chances in self.language_chances(waveforms):
            totals.update(chances)
        return max(totals, key=totals.__getitem__, default=None)

    def transcribe_clips(
        self, clips: Sequence[Waveform], language: str, *, full_window: bool = False
    ) -> list[Transcript]:
        """Encode and decode clips of one language that each fit the window."""
        encode = self.encode_at_full_window if full_window else self.encode
        return self.transcribe(encode(clips, [language] * len(clips)))

    def transcribe_words(self, clips: Sequence[Waveform], language: str) -> list[Transcript]:
        """What `transcribe_clips` gives, with each transcript's timed `words`."""
        raise NotImplementedError

    @property
    def times_words(self) -> bool:
        return type(self).transcribe_words is not BaseListener.transcribe_words

    def favour(self, terms: Sequence[str]) -> None:
        """From now on, prefer these words and phrases where the audio allows them."""
        if not self.takes_preference:
            raise EartuneError(f"{self.name} can't favour terms: drop --terms.")
        forms = (form for term in terms for form in self.spellings_of(term))
        self.preference = TextPreference(forms, self.term_bonus)

    def spellings_of(self, term: str) -> Iterable[str]:
        """The ways in which this model might write a term."""
        return written_forms(term)

    def check_times_words(self) -> None:
        """Refuse, before any audio is heard, a model that can't say which word was said when."""
        if not self.times_words:
            raise EartuneError(
                f"{self.name} doesn't tell when each word was said, which align, --words and "
                "--corpus need. For those, use the run of a Whisper, CTC or Parakeet model."
            )

    def check_can_make_corpus(self) -> None:
        """Refuse one whose timed words can't be the labels of clips."""
        self.check_times_words()
        if self.task == "translate":
            raise EartuneError(
                "This model translates, so its words are not those that were said. To make a "
                "corpus, use one that transcribes."
            )


class BaseRecognizer(BaseListener[Encoded]):
    """A transformers model that can be trained.

    A subclass sets `family` and `projections`, and writes `load`, `encode`, `loss` and
    `transcribe`.

    Args:
        name: A hub name or a folder.
        revision: The hub's branch, tag or commit.
        bucket_seconds: A training batch has clips whose lengths round up to one multiple of this.
        gradient_checkpointing: Whether to compute activations again rather than keep them.
    """

    family: ClassVar[Family]
    projections: Sequence[str]  # attention and feed-forward layers, the default adapter targets
    # Arguments that change what the model writes. An adapter keeps them, for `open` to be given.
    stored_options: ClassVar[tuple[str, ...]] = ()
    new_modules: Sequence[str] = ()  # made for this corpus, so trained and saved whole
    has_vocabulary = True
    has_blank_head = False  # whether its new modules have replaced all that it could write
    taught = Taught()
    _taught_before = Taught()  # what it had been taught when this run began
    prefers_sentence_case = False  # for labels that are all in capitals
    prefers_lower_case = False  # for all labels
    known_languages: Collection[str] = ("en",)  # to replay, in a model that is told none
    learns_timestamps = False
    takes_half_weights = True  # whether mixed precision may hold its frozen weights in a half type
    trains_on_mps = True  # if not, a run on an Apple GPU uses the CPU

    def __init__(
        self,
        name: str,
        revision: str | None = None,
        bucket_seconds: float = 0.5,
        gradient_checkpointing: bool = False,
    ) -> None:
        if bucket_seconds <= 0:
            raise EartuneError(f"model.bucket_seconds={bucket_seconds} must be above 0.")
        files = fetch_model(name, revision)
        self.name, self.revision, self.bucket_seconds = name, files.revision, bucket_seconds
        self.model, self.processor = self._load_or_refuse(files)
        self.model.name_or_path = self.model.config.name_or_path = files.portable_name
        self.limits = self.read_limits(files)
        self.fingerprint = weights_fingerprint(self.pretrained_part)
        self._first_linear = next(m for m in self.model.modules() if isinstance(m, nn.Linear))
        speed_up_on_cpu(self.model)
        avoid_cudnn_attention()
        _hold_batch_statistics(self.model)
        if gradient_checkpointing:
            # The re-entrant kind gives no gradient to adapters whose input needs none.
            self.model.gradient_checkpointing_enable({"use_reentrant": False})
            self.model.disable_input_require_grads()

    @classmethod
    def open(
        cls, name: str, revision: str | None, window: str, language: str | None, **options: Any
    ) -> Self:
        """The recogniser that a command uses.

        `window` matters only to a model that has one, and `language` to one that has weights for
        each.
        """
        return cls(name, revision, **options)

    @abstractmethod
    def load(self, files: ModelFiles) -> tuple[Any, Any]:
        """The checkpoint's model, by `load_pretrained`, and its processor."""

    @abstractmethod
    def loss(
        self, encoded: Encoded, labels: Sequence[Label | None], label_smoothing: float = 0.0
    ) -> TokenLoss:
        """Summed over the tokens. A clip whose label is None or over the limit adds nothing."""

    @property
    def encoder(self) -> nn.Module:
        """The part that hears, which `adapter.targets=encoder` adapts."""
        return cast(nn.Module, self.model.get_encoder())

    @property
    def decoder(self) -> nn.Module | None:
        """The part that writes token by token, if the model has one."""
        return self.model.get_decoder() if self.model.config.is_encoder_decoder else None

    @property
    def pretrained_part(self) -> nn.Module:
        """The weights that the checkpoint is known by."""
        part: nn.Module = self.model
        return part

    def read_limits(self, files: ModelFiles) -> ModelLimits:
        config = json.loads((files.folder / "config.json").read_bytes())
        return self.family.limits(config, files.folder.joinpath)

    def half_type_under(self, precision: str) -> torch.dtype | None:
        """The type in which to hold its weights under one of Lightning's precisions, if any."""
        return HALF_TYPES.get(precision) if self.takes_half_weights else None

    @contextmanager
    def visiting(self, device: torch.device) -> Iterator[None]:
        """Put the model on `device` for a while, before Lightning has moved it there."""
        home = self.model.device
        self.model.to(device)
        yield
        self.model.to(home)

    def precision(self) -> AbstractContextManager[Any]:
        """The context to run the model in, since its weights may be held in a half type."""
        return computing_like(self._first_linear.weight)

    def choose_window(self, device: torch.device) -> None:
        """Measure on `device` how short a window the untrained model bears, if it can have one."""

    def meet_labels(self, texts: Iterable[str]) -> None:
        """See every training label before the first step. An empty one is that of silence."""

    def recall(self, taught: Taught) -> None:
        """Decode from now on as a model that was taught this."""
        self.taught = taught

    @contextmanager
    def as_before_training(self) -> Iterator[None]:
        """A context in which it decodes as it did before `meet_labels`, as a base model must."""
        taught = self.taught
        self.recall(self._taught_before)
        try:
            yield
        finally:
            self.recall(taught)

    def load_vocabulary(self, adapter_folder: Path) -> None:
        """Take on the vocabulary that an adapter brings, in a family whose vocabulary can grow."""

    def after_step(self, step: int) -> None:
        """Refresh what the family derives from its weights. Most derive nothing."""

    def swap_derived(self, derived: Any) -> Any:
        """Use what was derived from other weights, or None to derive anew. Returns the old one."""

    def save_derived(self, checkpoint: dict[str, Any]) -> None:
        """Add it to a checkpoint, so that a resumed run goes on exactly."""

    def load_derived(self, checkpoint: Mapping[str, Any]) -> None:
        """Take back what `save_derived` added."""

    def check_can_write(self) -> None:
        """Refuse a checkpoint that can be trained but not used as it is. Most can be both."""

    def save_processor(self, folder: Path) -> None:
        """Write what a whole model, or an adapter with `new_modules`, needs beside its weights."""
        self.processor.save_pretrained(folder)

    def prepare_export(self, language: str | None) -> None:
        """Build into the model's config what other tools should not have to be told."""

    def pipeline_options(self, language: str) -> dict[str, Any]:
        """What makes a stock pipeline decode the export as `transcribe` does."""
        return {}

    def _load_or_refuse(self, files: ModelFiles) -> tuple[Any, Any]:
        advice = "Give a hub name, or a folder that save_pretrained wrote."
        try:
            if (model_type := files.model_type()) not in self.family.model_types:
                advice = advice_for(model_type)
                raise ValueError(f"it is a {model_type} model.")
            return self.load(files)
        except ImportError as error:  # as for Parakeet, whose features once needed librosa
            cause = str(error).strip().partition(". ")[0]
            raise EartuneError(
                f"The model {self.name} can't be loaded: {cause}. Install that, or upgrade "
                "transformers."
            ) from error
        except (OSError, ValueError) as error:
            cause = str(error).partition("\n")[0]
            raise EartuneError(
                f"The model {self.name} can't be loaded as {self.family.title}: {cause} {advice}"
            ) from error


def cap_characters(clip_seconds: float) -> float:
    """The length past which a clip's transcript counts as a runaway, and is cut off."""
    return CAP_BASE_CHARACTERS + CAP_CHARACTERS_PER_SECOND * clip_seconds


def _hold_batch_statistics(model: nn.Module) -> None:
    """Keep batch norms in evaluation mode.

    In training mode their statistics move, which no adapter or checkpoint saves, and a clip's
    output would depend on its batch mates.
    """
    for layer in model.modules():
        if isinstance(layer, nn.modules.batchnorm._BatchNorm):
            layer.register_forward_pre_hook(_leave_training_mode)


def _leave_training_mode(layer: nn.Module, _inputs: Any) -> None:
    layer.eval()
