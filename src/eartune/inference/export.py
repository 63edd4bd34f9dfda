"""Writing a merged model that other tools load, and checking that they hear what eartune does."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import torch

from eartune.adapters.loading import merge_adapter
from eartune.adapters.origin import BaseModel, Origin
from eartune.adapters.storage import system_errors_of_safetensors
from eartune.audio.decoding import AudioError, load_audio
from eartune.demo import DEMO_CORPUS
from eartune.errors import EartuneError
from eartune.inference.formats import FORMATS, ExportFormat
from eartune.inference.formats.base import Export
from eartune.inference.model_card import model_card
from eartune.inference.opening import ModelSource
from eartune.recognizers import BaseRecognizer, WhisperRecognizer
from eartune.recognizers.protocol import Transcript, Waveform
from eartune.runs.atomic import replacing_folder
from eartune.runs.outputs import MODEL_FILES, check_output_folder
from eartune.scoring import Normalizer, make_normalizer, score_clip, total_score

CHECK_CLIPS = 6
# The share of characters that may differ; more in a tool that pads otherwise, or in fewer bits.
MAX_DISAGREEMENT, MAX_ROUNDED_DISAGREEMENT = 0.03, 0.15


@dataclass(frozen=True)
class ExportCheck:
    clips: int
    identical: int
    disagreement: float  # the share of characters

    def to_json(self) -> dict[str, Any]:
        return asdict(self)


def export_model(
    model: str | Path,
    folder: Path,
    export_format: str = "hf",
    quantization: str | None = None,
    base: str | None = None,
    check_audio: Sequence[Path] = (),
    overwrite: bool = False,
) -> ExportCheck:
    """What `eartune.export` does, which explains the arguments."""
    target = _choose_format(export_format, quantization)
    check_output_folder(folder, overwrite, [model])
    source = ModelSource.find(model)
    recognizer, adapted = source.load(base)
    check_output_folder(folder, overwrite, [recognizer.name])

    clips = _check_clips(source, check_audio, recognizer.limits.max_seconds)
    language = recognizer.language or recognizer.detect_language(clips) or ""
    with torch.no_grad():
        expected = recognizer.transcribe_clips(clips, language)
    _make_room(recognizer, target, expected, counts_training_labels=not check_audio)
    if adapted is not None:
        merge_adapter(adapted)
    recognizer.prepare_export(recognizer.language)

    origin = _public_origin(source, recognizer)
    with (
        replacing_folder(folder.resolve(), MODEL_FILES) as draft,
        system_errors_of_safetensors(folder),
    ):
        export = Export(recognizer, origin, draft, quantization)
        target.write(export)
        heard = target.hear(export, clips, language)
        # Each tool cuts a loop at another place.
        pairs = [
            (ours.text, theirs[: len(ours.text)] if ours.runaway else theirs)
            for ours, theirs in zip(expected, heard, strict=True)
        ]
        is_exact = target.computes_alike and not quantization
        check = _compare(pairs, MAX_DISAGREEMENT if is_exact else MAX_ROUNDED_DISAGREEMENT)
        origin.write(draft)
        source.training_clips.write(draft)
        card = model_card(export, target, source, folder.resolve().name)
        (draft / "README.md").write_text(card, encoding="utf-8")
    return check


def _choose_format(name: str, quantization: str | None) -> ExportFormat:
    if not (chosen := FORMATS.get(name)):
        raise EartuneError(f"--format {name} is not one of {', '.join(FORMATS)}.")
    if quantization and quantization not in chosen.quantizations:
        others = [each.name for each in FORMATS.values() if quantization in each.quantizations]
        hint = f" It is for --format {others[0]}." if others else ""
        raise EartuneError(
            f"--quantization {quantization} is not one of those for --format {name}: "
            f"{', '.join(chosen.quantizations)}.{hint}"
        )
    chosen.check_installed()
    return chosen


def _make_room(
    recognizer: BaseRecognizer[Any],
    target: ExportFormat,
    heard: Sequence[Transcript],
    counts_training_labels: bool,
) -> None:
    """Note the most tokens that the model writes, and refuse a tool that would stop short."""
    if not isinstance(recognizer, WhisperRecognizer):
        return
    lengths = (len(recognizer.tokens.spoken(each.text)) for each in heard if not each.runaway)
    written = max(lengths, default=0)
    longest = max(written, recognizer.taught.longest_label_tokens)
    recognizer.recall(replace(recognizer.taught, longest_label_tokens=longest))
    if (needed := longest if counts_training_labels else written) > target.max_tokens:
        raise EartuneError(
            f"Nothing was exported: this model writes up to {needed} tokens for a clip, and "
            f"{target.tool} stops after {target.max_tokens}. Use --format hf or ct2; or, if your "
            "clips are shorter, give the longest of them with --check-audio."
        )


def _public_origin(source: ModelSource, recognizer: BaseRecognizer[Any]) -> Origin:
    """An export is made to be shared, so it names a base model's folder but not where that is."""
    origin, (normalizer, drop_tags) = source.origin, source.scoring
    base = origin.base_model or BaseModel.of(recognizer)
    name = base.name if base.revision else Path(base.name).name
    languages = origin.languages or list(filter(None, [recognizer.language]))
    made = Origin.of(recognizer, origin.step, languages, Normalizer(normalizer, str, drop_tags))
    return replace(made, base_model=replace(base, name=name))


def _check_clips(source: ModelSource, given: Sequence[Path], max_seconds: float) -> list[Waveform]:
    """The user's; else the run's own if they are at hand, half of them those with the longest
    labels; else the demo's.
    """
    if given:
        return [load_audio(path, 0.0, max_seconds) for path in given]
    clips = []
    if source.run and source.run.predictions_path("baseline").exists():
        lines = source.run.read_prediction_lines("baseline")
        lines.sort(key=lambda line: -len(line["reference"].encode()))
        longest, others = lines[: CHECK_CLIPS // 2], lines[CHECK_CLIPS // 2 :]
        spread = others[:: max(len(others) // (CHECK_CLIPS // 2), 1)]
        for line in [*longest, *spread][:CHECK_CLIPS]:
            with suppress(AudioError):
                seconds = min(line["duration"], max_seconds)
                clips.append(load_audio(line["audio"], line["start"], seconds))
    demo_files = sorted(path for path in (DEMO_CORPUS / "audio").rglob("*") if path.is_file())
    return clips or [load_audio(path, 0.0, max_seconds) for path in demo_files[:CHECK_CLIPS]]


def _compare(pairs: Sequence[tuple[str, str]], max_disagreement: float) -> ExportCheck:
    normalizer = make_normalizer("none", drop_tags=False)  # a lost mark is a fault too
    scored = [score_clip("", None, ours, theirs, normalizer) for ours, theirs in pairs]
    disagreement = total_score(scored, normalizer.name).cer
    if disagreement > max_disagreement:
        worst = max(scored, key=lambda clip: clip.character_errors)
        raise EartuneError(
            f"Nothing was exported: the export and the model differ in {disagreement:.0%} of the "
            f"characters of {len(pairs)} clips, such as {worst.hypothesis[:200]!r} for "
            f"{worst.reference[:200]!r}. Try less quantisation, or give clips like the training "
            "ones with --check-audio."
        )
    return ExportCheck(len(pairs), sum(not clip.character_errors for clip in scored), disagreement)
