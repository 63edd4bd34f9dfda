"""Checking corpora, and making them from long recordings."""

import os
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from eartune.console import ShowProgress, printable, quiet_models
from eartune.corpora import Corpus, Problem, ReadOptions, Utterance, check_corpus
from eartune.corpora.audio_paths import find_recordings
from eartune.corpora.labels import example_labels, wants_restyling
from eartune.corpora.lists import Terms, read_terms
from eartune.corpora.preparation import PathLike, read_unchecked
from eartune.corpora.split_figures import figures_by_split, figures_of_clips
from eartune.errors import EartuneError
from eartune.recognizers.families import (
    CTC_LIMITS,
    DEFAULT_MODEL,
    default_model_limits,
    read_model_limits,
)
from eartune.recognizers.model_files import PICKLED_FILES, SAFETENSORS_FILES, fetch_model
from eartune.report.suspects import Suspect, render_suspects
from eartune.runs.atomic import write_text
from eartune.runs.outputs import (
    check_corpus_output,
    check_output_file,
    check_output_folder,
    write_output,
)

if TYPE_CHECKING:
    from eartune.labelling.aligning import Alignment
    from eartune.labelling.model_labels import Labelling

MIN_SCORE = 0.5
MIN_CONFIDENCE = 0.7


@dataclass(frozen=True)
class CheckedCorpus:
    corpus: Corpus
    examples: Sequence[tuple[Utterance, str]] = ()  # a few clips, each with its training label
    suspects: Sequence[Suspect] | None = None  # if a model listened: every clip, the worst first

    @property
    def problems(self) -> list[Problem]:
        return [problem for split in self.corpus.splits for problem in split.problems]

    def to_json(self) -> dict[str, Any]:
        splits, suspects = self.corpus.splits, self.suspects
        return {
            **figures_of_clips([clip for split in splits for clip in split.utterances])._asdict(),
            "problems": [asdict(problem) for problem in self.problems],
            "splits": {name: f._asdict() for name, f in figures_by_split(self.corpus).items()},
            "notes": list(self.corpus.notes),
            "reading": {s.name: {"layout": s.layout, "notes": list(s.reading)} for s in splits},
            "examples": [{"id": clip.id, "label": label} for clip, label in self.examples],
            **({} if suspects is None else {"suspects": [each.to_json() for each in suspects]}),
        }


def check(
    corpus: PathLike,
    *,
    model: PathLike | None = None,
    restyle: bool | str = "auto",
    listen: PathLike | None = None,
    html: PathLike | None = None,
    overwrite: bool = False,
    base: str | None = None,
    device: str = "auto",
    progress: ShowProgress = lambda *_: None,
    **reading: Any,
) -> CheckedCorpus:
    """Read every clip of a corpus, and list what is wrong with it.

    Args:
        corpus: A folder, or one manifest.
        model: Whose limits on a clip apply: a hub name, a folder or `none`. By default, Whisper's.
        restyle: As `data.restyle`. For it, `model` decodes the few clips that are shown.
        listen: A model or a run that decodes every clip, to rank them by how their transcripts fit.
        html: With `listen`, a file to write a page to, on which to hear the worst.
        overwrite: Whether the page may replace a file. It never replaces a run's or a corpus's.
        base: Where the base model of `listen` is, if it has moved.
        device: Such as `cpu` or `cuda:1`.
        progress: Is told what is being done, how much of it, and of how much.
        reading: How to read the corpus: the fields of `eartune.corpora.ReadOptions`.
    """
    if html and not listen:
        raise EartuneError("--html shows what a model heard, so it needs --listen MODEL.")
    if html:
        check_output_file("--html", Path(html), overwrite, [corpus])
    options, limits = ReadOptions(**reading), None
    if model != "none":
        limits = read_model_limits(os.fspath(model)) if model else default_model_limits()
    read = check_corpus(os.fspath(corpus), options, limits, progress)
    checked = CheckedCorpus(read, example_labels(read, options.language, limits is CTC_LIMITS))
    wants_style = wants_restyling(restyle, read.splits[0].utterances, "restyle")
    if wants_style and checked.examples and limits not in (None, CTC_LIMITS):
        checked = _with_style_of(
            os.fspath(model or DEFAULT_MODEL), checked, options.language, device
        )
    if not listen:
        return checked
    with quiet_models():
        from eartune.inference.corpus_scoring import only_language
        from eartune.inference.opening import ModelSource
        from eartune.labelling.misfits import rank_suspects

        source = ModelSource.find(listen)
        if exported := source.tools_format:
            raise EartuneError(
                f"--listen {listen} is for {exported.tool}. Give the run that it came from."
            )
        recognizer: Any = source.listen_quickly(
            base, device, language=options.language or only_language(read.splits)
        )
        suspects = rank_suspects(recognizer, read.splits, options.language, progress)
    if html:
        page = render_suspects(suspects, Path(corpus).resolve().name)
        write_output("--html", html, lambda path: write_text(path, page))
    return replace(checked, suspects=suspects)


def align(
    model: PathLike,
    corpus: PathLike,
    out: PathLike,
    *,
    language: str | None = None,
    min_score: float = MIN_SCORE,
    vad: bool = True,
    overwrite: bool = False,
    base: str | None = None,
    device: str = "auto",
    progress: ShowProgress = lambda *_: None,
    **reading: Any,
) -> "Alignment":
    """Turn long recordings with plain transcripts into a corpus of clips of up to 30 s.

    Args:
        model: A run folder, a sweep's folder, an adapter folder, an exported folder or a hub name.
        corpus: The recordings, each beside a .txt of the same name, or in any other layout.
        out: A new folder for the corpus, which refers to the recordings and copies no audio.
        language: By default each recording's own, else the model's, else detected.
        min_score: How alike a clip's letters and those heard must be, from 0 to 1.
        vad: Whether to find speech with a voice activity detector, or else by its loudness.
        overwrite: Whether `out` may be a folder with files in it, such as an earlier result.
        base: Where an adapter's base model is, if it has moved.
        device: Such as `cpu` or `cuda:1`.
        progress: Is told what is being done, how much of it, and of how much.
        reading: How to read the corpus: the fields of `eartune.corpora.ReadOptions`.
    """
    _check_fraction("--min-score", min_score)
    check_corpus_output(Path(out), overwrite, corpus, model)
    options = ReadOptions(language=language, **reading)
    splits = read_unchecked(corpus, options)
    stated = {
        item.language for items in splits.values() for item in items if isinstance(item, Utterance)
    }
    with quiet_models():
        from eartune.inference.corpus_scoring import language_code
        from eartune.inference.opening import ModelSource
        from eartune.labelling.aligning import Aligner

        source = ModelSource.find(model)
        spoken = language or (next(iter(stated)) if len(stated) == 1 else None)
        listener = source.listen_quickly(base, device, language=spoken)
        listener.check_can_make_corpus()
        codes = {each: language_code(listener, language, each) for each in stated}
        aligner = Aligner(listener, codes, min_score, options.encoding, vad, progress)
        return write_output("The corpus", out, lambda path: aligner.write_corpus(splits, path))


def label(
    model: PathLike,
    audio: PathLike | Sequence[PathLike],
    out: PathLike,
    *,
    min_confidence: float = MIN_CONFIDENCE,
    overwrite: bool = False,
    language: str | None = None,
    terms: Terms = None,
    lm: PathLike | None = None,
    lm_weight: float | None = None,
    vad: bool = True,
    channels: bool = False,
    beams: int = 1,
    base: str | None = None,
    device: str = "auto",
    progress: ShowProgress = lambda *_: None,
) -> "Labelling":
    """Turn recordings with no transcript into a model-labelled corpus: `transcribe --corpus`.

    Args:
        model: A run folder, a sweep's folder, an adapter folder, an exported folder or a hub name.
        audio: Files or folders.
        out: A new folder for the corpus, which refers to the recordings and copies no audio.
        min_confidence: The least mean confidence of a segment's words, from 0 to 1.
        overwrite: Whether `out` may be a folder with files in it, such as an earlier result.
        language: By default the one that the model was trained on; else it is detected per file.
        terms: Words and phrases to favour: a list, or a file with one on each line.
        lm: Plain text of the domain, or an ARPA file, to guide the decoding.
        lm_weight: How much that counts. By default, it is chosen on the run's validation clips.
        vad: Whether to find speech with a voice activity detector, or else by its loudness.
        channels: Whether to hear each channel of a recording apart.
        beams: 1 decodes greedily.
        base: Where an adapter's base model is, if it has moved.
        device: Such as `cpu` or `cuda:1`.
        progress: Is told what is being done, how much of it, and of how much.
    """
    _check_fraction("--min-confidence", min_confidence)
    given = [audio] if isinstance(audio, str | os.PathLike) else audio
    check_output_folder(Path(out), overwrite, [model, *given])
    recordings, favoured = list(find_recordings(list(map(Path, given)))), read_terms(terms)
    with quiet_models():
        from eartune.inference.fusion import LanguageModelRequest, fuse_language_model
        from eartune.inference.opening import ModelSource
        from eartune.labelling.model_labels import label_recordings

        source, request = ModelSource.find(model), LanguageModelRequest.of(lm, lm_weight)
        listener = source.listen_quickly(base, device, beams, favoured, language)
        listener.check_can_make_corpus()
        code = listener.resolve_language(language) if language else listener.language
        if request:
            fuse_language_model(listener, source, request, language, progress)
        return write_output(
            "The corpus",
            out,
            lambda path: label_recordings(
                listener, recordings, path, code, min_confidence, vad, channels, progress
            ),
        )


def _check_fraction(option: str, value: float) -> None:
    if not 0 <= value <= 1:
        raise EartuneError(f"{option} {value} must be a fraction, from 0 to 1.")


def _with_style_of(
    model: str, checked: CheckedCorpus, language: str | None, device: str
) -> CheckedCorpus:
    """The examples as `model` would be trained on them, and a note that says so."""
    note = (
        "Training gives these texts the base model's capitals and punctuation (data.restyle), or "
        "it would stop writing them."
    )
    try:
        with quiet_models():
            if not fetch_model(model).has_any(SAFETENSORS_FILES + PICKLED_FILES):
                raise EartuneError(f"{model} has no weights.")
            from eartune.labelling.restyled_examples import restyled_examples

            examples = restyled_examples(checked.examples, model, language, device)
        note += f" Those of the clips above are from {model}; --model picks another."
    except EartuneError as error:  # which is no fault of the corpus
        examples = list(checked.examples)
        note += f" The clips above lack them: {error}"
    corpus = replace(checked.corpus, notes=(*checked.corpus.notes, printable(note)))
    return replace(checked, corpus=corpus, examples=examples)
