"""Join a corpus's clips into one recording, spoil its transcript, and see what `align` recovers.

    python -m scripts.benchmark.alignment MODEL CORPUS FOLDER [--clips N] [--repeat N] [--words]

A twentieth of the sentences are left out of the transcript, and as many are put in from the other
clips. A clip is exact if its text is that of the sentences that lie in it, and it cuts none.
"""

import argparse
import json
import resource
import time
from collections.abc import Sequence
from pathlib import Path

from rapidfuzz.distance import Levenshtein

import eartune
from eartune.audio.decoding import load_audio
from eartune.audio.pauses import find_pauses
from eartune.corpora import Utterance, check_corpus, prepare_evaluation
from eartune.labelling.typed_text import comparable
from scripts.benchmark.joined import Spoken, write_joined

FAULT_SHARE = 0.05
MAX_STRAY_SECONDS = 0.25  # of a sentence's sound on the wrong side of a cut: a breath or a click


def is_exact(clip: Utterance, truth: Sequence[Spoken]) -> bool:
    texts = []
    for spoken in truth:
        start, end = max(spoken.start, clip.start), min(spoken.end, clip.start + clip.duration)
        if start >= end:
            continue
        inside, whole = _sound_seconds(clip.audio, spoken, start, end)
        if inside > MAX_STRAY_SECONDS:
            if whole - inside > MAX_STRAY_SECONDS:
                return False
            texts.append(spoken.text)
    return " ".join(texts).split() == clip.text.split()


def _sound_seconds(audio: str, spoken: Spoken, start: float, end: float) -> tuple[float, float]:
    """How much of the sentence's sound lies between two times, and how much it has."""
    pauses = find_pauses(load_audio(audio, spoken.start, spoken.end - spoken.start))
    quiet = [(spoken.start + a - 0.1, spoken.start + b + 0.1) for a, b in pauses]

    def sound(first: float, last: float) -> float:
        return last - first - sum(max(min(b, last) - max(a, first), 0) for a, b in quiet)

    return sound(start, end), sound(spoken.start, spoken.end)


def words_in_their_clips(model: str, recording: Path, truth: Sequence[Spoken]) -> dict[str, float]:
    """Of the words that stand for a spoken one, rightly or not, those wholly inside its clip."""
    segments = eartune.Transcriber(model, language="en").words(recording)
    words = [word for segment in segments for word in segment.words]
    spoken = [(comparable(word), clip) for clip in truth for word in clip.text.split()]
    edits = Levenshtein.opcodes([key for key, _ in spoken], [comparable(w.text) for w in words])
    figures = {"words": float(len(words))}
    for name, kinds in {"right": ("equal",), "paired": ("equal", "replace")}.items():
        pairs = [
            (words[edit.dest_start + offset], spoken[edit.src_start + offset][1])
            for edit in edits
            if edit.tag in kinds
            for offset in range(edit.src_end - edit.src_start)
        ]
        inside = sum(clip.start <= word.start and word.end <= clip.end for word, clip in pairs)
        figures |= {
            f"{name} words": len(pairs),
            f"{name} words inside": round(inside / len(pairs), 4),
        }
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("model")
    parser.add_argument("corpus", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--split", help="default: test, if the corpus has one")
    parser.add_argument("--clips", type=int, default=200, help="the first so many are joined")
    parser.add_argument("--repeat", type=int, default=1, help="join them so many times over")
    parser.add_argument("--one-line", action="store_true", help="no line break after a sentence")
    parser.add_argument("--words", action="store_true", help="measure word times instead")
    options = parser.parse_args()
    everything = prepare_evaluation(options.corpus, options.split).utterances
    clips = list(everything[: options.clips])
    unspoken = sorted({c.text for c in everything} - {c.text for c in clips}) * options.repeat
    recording = options.folder / "long" / "joined.flac"
    separator = " " if options.one_line else "\n"
    share = 0.0 if options.words else FAULT_SHARE
    if len(unspoken) < round(share * len(clips) * options.repeat):
        parser.error(
            f"Give fewer --clips: of the corpus's {len(everything)}, those that are not joined "
            "provide the sentences that nobody said."
        )
    truth = write_joined(clips * options.repeat, recording, unspoken, share, separator)
    if options.words:
        print(json.dumps(words_in_their_clips(options.model, recording, truth)))
        return

    started = time.perf_counter()
    out = eartune.align(
        options.model, recording.parent, options.folder / "aligned", language="en"
    ).path
    seconds = time.perf_counter() - started
    aligned = check_corpus(out).splits[0].utterances
    exact = [clip for clip in aligned if is_exact(clip, truth)]
    spoken_words = sum(len(spoken.text.split()) for spoken in truth)
    figures = {
        "minutes": round(truth[-1].end / 60, 1),
        "clips": len(aligned),
        "exact": round(len(exact) / len(aligned), 3),
        "spoken words kept": round(sum(len(c.text.split()) for c in aligned) / spoken_words, 3),
        "in exact clips": round(sum(len(c.text.split()) for c in exact) / spoken_words, 3),
        "seconds": round(seconds),
        "peak MB": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10,
    }
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
