"""The format number of stored files, and reading format 1 as format 2.

No other code asks how old a file is. Each `migrate_` function takes what was read, and returns what
today's release would have written. Format 1 grew while it was in use, so its earliest files lack
some fields.
"""

import functools
import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from eartune.corpora import Utterance
from eartune.corpora.layouts.jsonl import LEFT_OUT_FILE
from eartune.errors import EartuneError, damaged
from eartune.scoring import (
    NORMALIZER_NAMES,
    ScoredClip,
    figures_of,
    make_normalizer,
    paired_difference,
)
from eartune.scoring.writing import has_dotless_i

FORMAT = 2

Stored = dict[str, Any]

# What a format 1 run did without each setting, by its section and then by the class that it names.
_SECTIONS: dict[str, Stored] = {
    "module": {"_target_": "eartune.training.module.SpeechModule"},
    "objective": {"label_smoothing": 0.0, "spec_augment": 0.0},
    "scoring": {"max_tokens_per_word": None, "drift_clips": 0},
    # A class of the user's own for the data is a subclass, so it takes these too.
    "data": {
        **{"drop_tags": False, "blank_is_silence": False, "skip_unusable": False},
        **{"trust_splits": True, "silence_share": 0.0, "silence_noise": 0.0, "restyle": False},
        **{"speeds": [1.0], "literal_text": True, "first_channel": None},
        **{"folds": None, "fold": None, "max_hours": None},
        **{"noise": None, "noise_share": 0.8, "snr_db": [-5, 15], "rooms": None},
        **{"rooms_share": 0.25, "telephone_share": 0.0},
    },
}
_CTC: Stored = {"add_letters": False}
_CLASSES: dict[str, Stored] = {
    "eartune.recognizers.WhisperRecognizer": {
        **{"window": "fitted", "tail_seconds": 0.5},
        **{"task": "transcribe", "leading_space": "always", "end_positions": 0},
    },
    "eartune.recognizers.CtcRecognizer": _CTC,
    "eartune.recognizers.ctc.parakeet.ParakeetRecognizer": _CTC,
    "eartune.recognizers.ctc.w2v_bert.W2vBertRecognizer": _CTC,
    "eartune.adapters.Lora": {"decoder_scale": 1.0},
    "eartune.callbacks.EarlyStoppingOnWER": {"patience": 5},
    "eartune.training.schedulers.WarmupConstant": {"warmup_steps": 20},
    "eartune.training.schedulers.WarmupCosine": {"warmup_steps": 20},
    "eartune.training.schedulers.Plateau": {"factor": 0.1, "patience": 10},
}
_SCORES = ("best", "baseline", "final", "final_at_fitted_window", "baseline_validation")


def check_format(stored: Any, path: Path) -> None:
    version = stored.get("format") if isinstance(stored, dict) else None
    if not isinstance(version, int):
        raise EartuneError(
            f"{path} has no format number, so eartune did not write it. Use another folder."
        )
    if version > FORMAT:
        raise EartuneError(
            f"{path} has format {version}, but this eartune reads up to format {FORMAT}. "
            "Upgrade eartune."
        )


def read_stored_json(path: Path) -> dict[str, Any]:
    try:
        stored: dict[str, Any] = json.loads(path.read_bytes())
    except ValueError as error:
        raise damaged(path, error) from error
    check_format(stored, path)
    return stored


def migrate_config(config: Stored, stored_format: int) -> Stored:
    """Give each missing setting the value that the run had."""
    if stored_format == FORMAT:
        return config

    def completed(node: Any) -> Any:
        if not isinstance(node, dict):
            return node
        own = {key: completed(value) for key, value in node.items() if key != "api_key"}
        return _with_defaults(own, _CLASSES.get(str(node.get("_target_")), {}))

    config = dict(completed(config))
    for section, implied in _SECTIONS.items():
        config[section] = _with_defaults(config.get(section) or {}, implied)
    return config


def migrate_provenance(provenance: Stored, config: Stored, problems: list[Stored]) -> Stored:
    model, trained = provenance.get("model", {}), provenance.get("corpora", {}).get("train", ())
    detected = {
        f"{model.get('fingerprint')}/{clips}": languages[0]
        for clips, languages in zip(trained, provenance.get("languages", ()), strict=False)
        if len(languages) == 1
    }
    reasons, root = [], config.get("data", {}).get("root")
    if any("the same audio is in train" in line["problem"] for line in problems):
        reasons.append("The model trained on audio that it is scored on.")
    if root and (Path(str(root)) / LEFT_OUT_FILE).exists():
        reasons.append("The clips are those that `eartune align` could match.")
    implied = {"detected_languages": detected, "excluded": {}, "samples_validation": False}
    implied |= {"overlapping": 0, "reasons_for_doubt": reasons}
    return _with_defaults(provenance, implied) | {"format": FORMAT}


def migrate_origin(origin: Stored) -> Stored:
    """`eartune.json`. The labels of a tuned model are not known, so it may write any token."""
    if origin["format"] == FORMAT:
        return origin
    taught: Stored = {"allowed_tokens": None if origin["step"] else [], "longest_label_tokens": 0}
    implied = {"model_options": {}, "taught": taught, "normalizer": None, "drop_tags": True}
    return _with_defaults(origin, implied)


def migrate_checkpoint(checkpoint: Stored) -> Stored:
    """The base model's transcripts of the validation clips were not kept, so it validates again."""
    if checkpoint["format"] == FORMAT:
        return checkpoint
    states = checkpoint["callbacks"]
    for own in (states, *states.get("SharedCells", {}).values()):
        if recorder := own.get("RunRecorder"):
            recorder |= {"base_predictions": [], "latest": None}
        if guard := own.get("ForgettingGuard"):
            guard |= {"base_clips": [], "changes": {}}
    return checkpoint | {"format": FORMAT}


def are_format_1_predictions(lines: list[Stored]) -> bool:
    return bool(lines) and "language" not in lines[0]


def migrate_predictions(lines: list[Stored], config: Stored, provenance: Stored) -> list[Stored]:
    """A format 1 run's lines, with their language, and as today's normaliser counts them.

    A normaliser of the user's own is code, which reading never runs, so its counts stay.
    """
    data, name = config.get("data", {}), config.get("scoring", {}).get("normalizer")
    spoken = (provenance.get("languages") or [[]])[0]
    translates = config.get("model", {}).get("task") == "translate"
    only = "en" if translates else spoken[0] if len(spoken) == 1 else None
    migrated = []
    for line in lines:
        language = line.get("language") or only or line.get("columns", {}).get("language")
        clip = replace(ScoredClip.from_json(line), language=language)
        texts = clip.reference + clip.hypothesis
        may_differ = not texts.isascii() or has_dotless_i(language) or "<" in texts
        if may_differ and name in NORMALIZER_NAMES:
            clip = _recounted(clip, name, bool(data.get("drop_tags")))
        migrated.append(line | asdict(clip))
    return migrated


def migrate_summary(
    summary: Stored, predictions: Callable[[str], tuple[list[ScoredClip], bool]]
) -> Stored:
    """`predictions` gives the migrated clips of that name, and whether any count has changed."""
    if summary["format"] == FORMAT:
        return summary
    summary = summary | {"format": FORMAT}
    for key in _SCORES:
        if score := summary.get(key):
            summary[key] = score | {"normalizer": score["normalizer"].removesuffix("+drop_tags")}
    if lost := summary.get("forgetting"):
        was_refused = summary["adapter"] == "adapters/last" and lost["delta"] > lost["max_loss"]
        summary["forgetting"] = lost | {"refused": was_refused, "change": None}

    # The other two scores have no stored texts, so they go if they would no longer compare.
    unstored = {"best": "baseline_validation", "final": "final_at_fitted_window"}
    for key, name in (("best", "best_validation"), ("baseline", "baseline"), ("final", "final")):
        clips, has_changed = predictions(name) if summary.get(key) else ([], False)
        if has_changed:
            figures = figures_of(clips, make_normalizer(summary[key]["normalizer"]))
            summary[key] |= {name: figures[name] for name in figures if name != "unnormalized_wer"}
            summary |= {unstored[key]: None} if key in unstored else {}
    if summary.get("change"):
        summary["change"] |= {"loops_before": 0, "loops_after": 0, "without_loops": None}
        (before, _), (after, _) = predictions("baseline"), predictions("final")
        if before and after:
            rate = "cer" if summary["monitor"] == "cer" else "wer"
            summary["change"] = _paired(tuple(before), tuple(after), rate).to_json()
    return summary


def format_1_marks(clip: Utterance) -> Iterator[str]:
    """The facts whose hashes knew a training clip: its name and text, and its file's content."""
    span = f"{clip.start:.2f} {clip.duration:.2f} {clip.channel}"
    yield f"{clip.audio.rpartition('/')[2]} {span} {clip.text}"
    yield f"{clip.digest} {clip.start:.2f} {clip.channel}"


def marks_in_format_1_line(fields: Sequence[str]) -> Sequence[str]:
    """The content's, if the line has it, since clips in two folders may have one name and text."""
    return fields[-1:]


def _with_defaults(stored: Stored, defaults: Stored) -> Stored:
    return stored | {key: value for key, value in defaults.items() if key not in stored}


# A sweep reads each of its cells' summaries many times over.
_paired = functools.lru_cache(maxsize=256)(paired_difference)


@functools.lru_cache(maxsize=100_000)
def _recounted(clip: ScoredClip, normalizer_name: str, drop_tags: bool) -> ScoredClip:
    return clip.recounted(make_normalizer(normalizer_name, drop_tags))
