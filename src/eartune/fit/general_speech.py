"""What a run does with general speech: it prepares replay, and measures its adapter's drift."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch

from eartune.batching.clip_set import Clip
from eartune.batching.general_clips import GeneralClips, builtin_clips, clips_in_folder
from eartune.recognizers import BaseRecognizer
from eartune.scoring.drift import Heard
from eartune.training.datamodule import SpeechDataModule
from eartune.training.module import SpeechModule
from eartune.training.replay import Replay
from eartune.training.scoring_pass import for_each_batch

log = logging.getLogger(__name__)


def read_general_clips(
    recognizer: BaseRecognizer[Any], data: SpeechDataModule, replay: Replay | None, drift_clips: int
) -> GeneralClips:
    if recognizer.has_blank_head:
        log.info("With a new head, the model has nothing to keep, so nothing is replayed.")
        return GeneralClips([], [], is_builtin=True)
    if replay and replay.root:
        sets = (*data.train_sets, *data.val_sets, data.final_set)
        own_audio = {clip.audio for clips in sets for clip in clips.utterances}
        return clips_in_folder(replay.root, recognizer, own_audio, replay.max_clips, drift_clips)
    return builtin_clips(recognizer, data.languages, replay.max_clips if replay else 0, drift_clips)


class GeneralSpeech:
    """Runs the module's present weights on general clips. Every rank takes all of them."""

    def __init__(self, module: SpeechModule, clips: GeneralClips, batch_size: int) -> None:
        self.clips = clips
        self._module, self._batch_size = module, batch_size
        self._detected: dict[str, str] = {}  # languages, by the clips' ids

    def prepare_replay(self, replay: Replay) -> None:
        """Call before the first step, while the module has the base model's weights."""
        recognizer = self._module.recognizer
        title = "the base model on the clips to replay"
        self._for_each_batch(self.clips.replayed, title, partial(replay.learn, recognizer))
        if self.clips.replayed and not replay.clips:
            log.warning(
                f"{type(recognizer).__name__}.loss gives no guided_logits, so nothing is "
                "replayed, and the model may forget more. docs/reference/model-family.md says how "
                "to add them."
            )

    @torch.no_grad()
    def hear_held_out(self, subject: str) -> list[Heard]:
        """Call for the base model first, whose detected languages then stay."""
        recognizer, heard = self._module.recognizer, list[Heard]()

        def transcribe(clips: Sequence[Clip]) -> None:
            encoded = recognizer.encode([c.waveform for c in clips], [c.language for c in clips])
            for clip, found in zip(clips, recognizer.transcribe(encoded), strict=True):
                heard.append(Heard(found.text, clip.language, found.runaway))

        self._for_each_batch(self.clips.held_out, f"{subject} on general speech", transcribe)
        return heard

    def _for_each_batch(
        self, clips: Sequence[Clip], title: str, work: Callable[[Sequence[Clip]], None]
    ) -> None:
        ordered, size = sorted(clips, key=lambda clip: -clip.seconds), self._batch_size
        if batches := [ordered[first : first + size] for first in range(0, len(ordered), size)]:
            for_each_batch(
                self._module, batches, len(batches), title, lambda b: work(self._with_languages(b))
            )

    def _with_languages(self, clips: Sequence[Clip]) -> Sequence[Clip]:
        recognizer = self._module.recognizer
        if self.clips.is_builtin or not recognizer.takes_language:
            return clips
        for clip in clips:
            if clip.utterance.id not in self._detected:
                self._detected[clip.utterance.id] = str(recognizer.detect_language([clip.waveform]))
        return [replace(clip, language=self._detected[clip.utterance.id]) for clip in clips]
