"""Writing a merged model that other tools load, and checking that they hear what eartune does."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import torch
import transformers

from eartune.adapters import merge_adapter
from eartune.adapters.storage import system_errors_of_safetensors
from eartune.audio import SAMPLE_RATE_HZ, AudioError, load_audio
from eartune.demo import DEMO_CORPUS
from eartune.errors import EartuneError
from eartune.inference.ct2 import Ct2Listener, import_faster_whisper, write_ct2
from eartune.inference.model_card import model_card
from eartune.inference.opening import ModelSource
from eartune.recognizers import Recognizer, WhisperRecognizer
from eartune.recognizers.protocol import Waveform
from eartune.runs.atomic import replacing_folder
from eartune.runs.outputs import check_new_folder
from eartune.scoring import make_normalizer, score_clip, total_score

CHECK_CLIPS = 6
# The share of characters that may differ. faster-whisper pads otherwise, and may be quantised.
MAX_DISAGREEMENT = {"hf": 0.03, "ct2": 0.15}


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
) -> ExportCheck:
    """What `eartune.export` does, which explains the arguments."""
    if export_format not in MAX_DISAGREEMENT:
        raise EartuneError(f"--format {export_format} is not one of {', '.join(MAX_DISAGREEMENT)}.")
    check_new_folder(folder)
    if export_format == "ct2":
        import_faster_whisper()
    elif quantization:
        raise EartuneError("--quantization is for --format ct2.")
    source = ModelSource.find(model)
    recognizer, adapted = source.load(base)
    whisper = recognizer if isinstance(recognizer, WhisperRecognizer) else None
    if export_format == "ct2" and not whisper:
        raise EartuneError(
            f"faster-whisper runs only Whisper, and {model} is none: use --format hf."
        )
    if export_format == "ct2" and whisper and whisper.tokens.added_words:
        raise EartuneError(
            f"{model} has words added to its tokenizer, which faster-whisper would drop: use "
            "--format hf."
        )

    clips = _check_clips(source, check_audio, recognizer.limits.max_seconds)
    language = source.language or recognizer.detect_language(clips) or ""
    with torch.no_grad():
        expected = recognizer.transcribe(recognizer.encode(clips, [language] * len(clips)))
    if adapted is not None:
        merge_adapter(adapted)
    if whisper and whisper.tokens.languages:
        settings = {"language": source.language, "task": whisper.task, "forced_decoder_ids": None}
        for name, value in settings.items():
            setattr(whisper.model.generation_config, name, value)
        whisper.model.config.forced_decoder_ids = None

    with replacing_folder(folder.resolve()) as draft, system_errors_of_safetensors(folder):
        if whisper and export_format == "ct2":
            write_ct2(whisper, draft, source.origin.languages, quantization)
            listener = Ct2Listener(draft, beams=1, device=torch.device("cpu"))
            heard = [t.text for t in listener.transcribe([(clip, language) for clip in clips])]
        else:
            recognizer.model.save_pretrained(draft)
            recognizer.save_processor(draft)
            heard = _hear_with_pipeline(draft, clips, recognizer, source.language, language)
        # Each tool cuts a loop at another place.
        pairs = [
            (ours.text, theirs[: len(ours.text)] if ours.runaway else theirs)
            for ours, theirs in zip(expected, heard, strict=True)
        ]
        check = _compare(pairs, MAX_DISAGREEMENT[export_format])
        source.origin.write(draft)
        card = model_card(source, folder.resolve().name, export_format, quantization)
        (draft / "README.md").write_text(card, encoding="utf-8")
    return check


def _check_clips(source: ModelSource, given: Sequence[Path], max_seconds: float) -> list[Waveform]:
    """The user's, else the run's own test clips if they are at hand, else the demo's."""
    if given:
        return [load_audio(path, 0.0, max_seconds) for path in given]
    clips = []
    if source.run and source.run.predictions_path("baseline").exists():
        places = list(source.run.read_audio_places("baseline").values())
        for audio, start, seconds in places[:: max(len(places) // CHECK_CLIPS, 1)][:CHECK_CLIPS]:
            with suppress(AudioError):
                clips.append(load_audio(audio, start, min(seconds, max_seconds)))
    demo_files = sorted(path for path in (DEMO_CORPUS / "audio").rglob("*") if path.is_file())
    return clips or [load_audio(path, 0.0, max_seconds) for path in demo_files[:CHECK_CLIPS]]


def _hear_with_pipeline(
    folder: Path,
    clips: Sequence[Waveform],
    recognizer: Recognizer[Any],
    stored_language: str | None,
    language: str,
) -> list[str]:
    pipeline: Any = transformers.pipeline(
        "automatic-speech-recognition",
        str(folder),
        device="cpu",
        model_kwargs={"use_kernels": False},
    )
    options: dict[str, Any] = {}
    if isinstance(recognizer, WhisperRecognizer):
        # A stored language is left unsaid, so that the check covers it.
        asks = recognizer.tokens.languages and not stored_language
        options["generate_kwargs"] = {
            "num_beams": 1,
            "max_new_tokens": recognizer.limits.max_tokens
            - len(recognizer.tokens.prompt(language)),
            **({"language": language} if asks else {}),
        }
    inputs = ({"raw": clip, "sampling_rate": SAMPLE_RATE_HZ} for clip in clips)
    # A CTC pipeline spells out control tokens, such as <unk>, which eartune leaves out.
    control_tokens = "|".join(map(re.escape, pipeline.tokenizer.all_special_tokens))
    return [
        re.sub(control_tokens, "", pipeline(clip, **options)["text"]).strip() for clip in inputs
    ]


def _compare(pairs: Sequence[tuple[str, str]], max_disagreement: float) -> ExportCheck:
    normalizer = make_normalizer()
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
