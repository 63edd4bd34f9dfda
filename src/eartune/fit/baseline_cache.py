"""What a base model wrote for a set of clips, kept so that later runs need not decode them."""

import contextlib
import functools
import hashlib
import inspect
import json
from dataclasses import astuple
from importlib import metadata
from pathlib import Path
from typing import Any

import eartune
from eartune.batching.clip_set import ClipSet
from eartune.corpora.cache import cache_folder, file_stamp
from eartune.recognizers import BaseRecognizer
from eartune.recognizers.protocol import Transcript
from eartune.runs.atomic import write_text
from eartune.scoring import Normalizer
from eartune.training.evaluation import Evaluation, Prediction

CACHE_FORMAT = 1
_LIBRARIES = ("torch", "transformers", "soundfile", "soxr", "av")


class BaselineCache:
    """Only transcripts are kept, so each run counts errors with its own normaliser.

    An entry is named after all that could change them, down to the code of a fork. `settings`
    holds what the recogniser does not tell: its config, the precision and the device.
    """

    def __init__(self, recognizer: BaseRecognizer[Any], clips: ClipSet, settings: object) -> None:
        self._clips = clips
        model_files = Path(recognizer.name).glob("*")  # none for a hub name, which has a revision
        facts = [
            settings,
            recognizer.revision,
            recognizer.fingerprint,
            sorted(file_stamp(str(path)) for path in model_files),
            _code_of(type(recognizer)),
            [(astuple(u), clips.language(u), file_stamp(u.audio)) for u in clips.utterances],
        ]
        name = hashlib.sha256(ascii(facts).encode()).hexdigest()[:32]
        self._path = cache_folder() / f"baseline-format-{CACHE_FORMAT}" / f"{name}.json"
        # A command's output, for one, can change unseen.
        self._is_sound = all(file_stamp(u.audio) for u in clips.utterances)

    def read(self, normalizer: Normalizer) -> Evaluation | None:
        predictions = []
        try:
            hypotheses = json.loads(self._path.read_bytes())
            for clip in sorted(self._clips.utterances, key=lambda utterance: utterance.id):
                heard, language = Transcript(*hypotheses[clip.id]), self._clips.text_language(clip)
                predictions.append(Prediction.of(clip, heard, normalizer, language))
        except (OSError, ValueError, LookupError, TypeError):
            return None
        return Evaluation(predictions)

    def write(self, evaluation: Evaluation) -> None:
        hypotheses = {p.id: (p.hypothesis, p.runaway) for p in evaluation.predictions}
        has_each_clip = len(hypotheses) == len(self._clips)
        if self._is_sound and has_each_clip:
            with contextlib.suppress(OSError):
                write_text(self._path, json.dumps(hypotheses))


@functools.cache
def _code_of(recognizer_class: type) -> list[str]:
    """What identifies the code that decodes. It is read once, as the process imports it once."""
    sources = [
        *Path(eartune.__file__).parent.rglob("*.py"),
        Path(inspect.getfile(recognizer_class)),
    ]
    digests = sorted(hashlib.sha256(path.read_bytes()).hexdigest() for path in sources)
    return [*digests, *map(metadata.version, _LIBRARIES)]
