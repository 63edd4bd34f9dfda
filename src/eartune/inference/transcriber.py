"""Transcribing recordings of any length."""

import heapq
import logging
import os
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import groupby

from eartune.audio.decoding import AudioSource, length_seconds, load_audio, name_of
from eartune.audio.pauses import Piece, cut_into_pieces, is_silent
from eartune.audio.vad import find_speech
from eartune.console import ShowProgress, quiet_models
from eartune.corpora.lists import Terms, read_terms
from eartune.inference.fusion import LanguageModelRequest, fuse_language_model
from eartune.inference.long_audio import channels_of, hear_pieces
from eartune.inference.opening import ModelSource
from eartune.inference.subtitles import cut_into_cues, one_line
from eartune.recognizers.fallback import decode_with_fallback
from eartune.recognizers.protocol import Segment, Transcript, Waveform, WordedSegment
from eartune.training.language_detection import UNDETERMINED_LANGUAGE

log = logging.getLogger(__name__)

PIECE_SECONDS = 20.0  # enough for a long sentence, since a cut inside one costs words

Progress = Callable[[float, float], None]  # seconds done, and in all


class Transcriber:
    """Turns recordings of any length into text.

    Args:
        model: A run folder, an adapter folder, an exported folder or a hub name.
        language: By default the one that the model was trained on; else it is detected per file.
        beams: 1 decodes greedily.
        base: Where an adapter's base model is, if it has moved.
        device: Such as `cpu` or `cuda:1`.
        terms: Words and phrases to favour: a list, or a file with one on each line.
        lm: Plain text of the domain, or an ARPA file, to guide the decoding.
        lm_weight: How much that counts. By default, it is chosen on the run's validation clips.
        vad: Whether to find speech with a voice activity detector. If not, any sound is decoded.
        channels: Whether to hear each channel of a recording apart, and merge them by time.
        progress: Is told how far the choice of `lm_weight` is.
    """

    def __init__(
        self,
        model: str | os.PathLike[str],
        *,
        language: str | None = None,
        beams: int = 1,
        base: str | None = None,
        device: str = "auto",
        terms: Terms = None,
        lm: str | os.PathLike[str] | None = None,
        lm_weight: float | None = None,
        vad: bool = True,
        channels: bool = False,
        progress: ShowProgress = lambda *_: None,
    ) -> None:
        source, favoured = ModelSource.find(model), read_terms(terms)
        request = LanguageModelRequest.of(lm, lm_weight)
        with quiet_models():
            self._listener = source.listen_quickly(base, device, beams, favoured, language)
            own = self._listener.language
            self.language = self._listener.resolve_language(language) if language else own
            if request:
                fuse_language_model(self._listener, source, request, language, progress)
        self._vad, self.channels = vad, channels

    def text(self, audio: AudioSource, progress: Progress | None = None) -> str:
        """A clip that fits the model's window is decoded whole, as `evaluate` decodes it.

        With `channels`, each turn has a line that begins with its channel.
        """
        if self.channels:
            turns = groupby(self.segments(audio, progress), lambda segment: segment.channel)
            return "\n".join(
                one_line(Segment(0, 0, " ".join(each.text for each in turn), channel=channel))
                for channel, turn in turns
            )
        if length_seconds(audio) > self._listener.limits.max_seconds:
            pieces = self._pieces(audio, None, progress, timed=False)
            return " ".join(heard.text for _, heard in pieces if heard.text)
        return self._text_of_clip(load_audio(audio, 0.0, self._listener.limits.max_seconds), audio)

    def segments(self, audio: AudioSource, progress: Progress | None = None) -> Iterator[Segment]:
        """In order of their starts. Those of one channel don't overlap."""
        cues = self._cues(audio, progress, self._listener.times_words)
        return (Segment(cue.start, cue.end, cue.text, channel=cue.channel) for cue in cues)

    def words(
        self, audio: AudioSource, progress: Progress | None = None
    ) -> Iterator[WordedSegment]:
        """The same segments, each with its `words`, which have times and a confidence."""
        self._listener.check_times_words()
        return self._cues(audio, progress, timed=True)

    def _text_of_clip(self, clip: Waveform, audio: AudioSource) -> str:
        if is_silent(clip):
            return ""
        if self._vad and not find_speech(clip):
            _say_nobody_speaks(audio)
            return ""
        listener = self._listener
        language = self.language or listener.detect_language([clip]) or UNDETERMINED_LANGUAGE
        decode = partial(listener.transcribe_clips, language=language, full_window=True)
        return decode_with_fallback(decode, [clip])[0].text

    def _cues(
        self, audio: AudioSource, progress: Progress | None, timed: bool
    ) -> Iterator[WordedSegment]:
        def cues_in(channel: int | None) -> Iterator[WordedSegment]:
            for piece, heard in self._pieces(audio, channel, progress, timed):
                yield from (replace(cue, channel=channel) for cue in cut_into_cues(piece, heard))

        sides = map(cues_in, channels_of(audio, self.channels))
        merged = heapq.merge(*sides, key=lambda cue: cue.start)
        # A mono recording that was saved as stereo says everything twice.
        return (next(alike) for _, alike in groupby(merged, lambda cue: (cue.start, cue.text)))

    def _pieces(
        self, audio: AudioSource, channel: int | None, progress: Progress | None, timed: bool
    ) -> Iterator[tuple[Piece, Transcript]]:
        seconds, has_speech = length_seconds(audio), False
        max_seconds = self._listener.limits.max_seconds
        pieces = cut_into_pieces(
            audio, (0, seconds), max_seconds, channel, self._vad, PIECE_SECONDS
        )
        for piece, heard, _ in hear_pieces(self._listener, pieces, self.language, timed=timed):
            if progress:
                progress(piece.end, seconds)
            has_speech = True
            yield piece, heard
        if self._vad and not has_speech:
            _say_nobody_speaks(audio, channel)


def _say_nobody_speaks(audio: AudioSource, channel: int | None = None) -> None:
    place = name_of(audio) if channel is None else f"channel {channel} of {name_of(audio)}"
    log.warning(f"No speech was found in {place}. If there is some, such as song, use --no-vad.")
