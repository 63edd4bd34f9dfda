"""`eartune transcribe`: recordings to text, JSON or subtitles."""

import argparse
import io
import json
import logging
import shlex
import sys
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import eartune
from eartune.api.corpora import MIN_CONFIDENCE
from eartune.audio.decoding import AudioError
from eartune.commands import arguments as shared
from eartune.console import printable, printable_json, quiet_models, showing_progress
from eartune.corpora.audio_paths import find_recordings
from eartune.errors import EartuneError
from eartune.runs.atomic import write_text
from eartune.runs.outputs import check_output_file

log = logging.getLogger(__name__)

FAILED_FILES_EXIT_CODE = 1
PASSED_ON = ("language", "beams", "base", "device", "terms", "lm", "lm_weight", "vad", "channels")


def main(arguments: Sequence[str]) -> int:
    given = _parser().parse_args(arguments)
    if given.corpus and (given.output_dir or given.format or given.words):
        raise EartuneError(
            "--corpus writes a manifest, so it takes no --output-dir, --format or --words."
        )
    given.format = given.format or ("json" if given.words else "txt")
    if given.words and given.format != "json":
        raise EartuneError(f"--format {given.format} has no place for --words. Use --format json.")
    names = find_recordings(given.audio)
    outputs = _output_paths(names, given) if given.output_dir else {}
    if len(names) > 1 and not outputs and given.format in ("srt", "vtt"):
        raise EartuneError(f"{len(names)} recordings need a subtitle file each: give --output-dir.")

    from eartune.devices import reusing_memory  # late, for a quick --help

    with quiet_models(), reusing_memory(given.device):
        return _write_corpus(given) if given.corpus else _transcribe_all(names, outputs, given)


def _write_corpus(given: argparse.Namespace) -> int:
    options = {name: getattr(given, name) for name in (*PASSED_ON, "min_confidence", "overwrite")}
    with showing_progress() as show:
        result = eartune.label(given.model, given.audio, given.corpus, progress=show, **options)
    print(
        f"Kept {result.clips:,} of {result.segments:,} segments: {result.kept_seconds / 60:.1f} of "
        f"{result.seconds / 60:.1f} minutes. To mix these model-labelled clips in, train with\n  "
        + printable(shlex.quote(f"+data.extra.labelled.root={given.corpus}"))
    )
    return FAILED_FILES_EXIT_CODE if result.problems else 0


def _transcribe_all(
    names: dict[Path, Path], outputs: dict[Path, Path], given: argparse.Namespace
) -> int:
    options = {name: getattr(given, name) for name in PASSED_ON}
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    failures = 0
    with showing_progress() as show:
        transcriber = eartune.Transcriber(given.model, progress=show, **options)
        for number, path in enumerate(names, start=1):
            progress = partial(show, f"{number}/{len(names)} {path.name}")
            progress(0, 1)
            try:
                result = _transcribe(transcriber, path, given.format, given.words, progress)
                if outputs:
                    write_text(outputs[path], result)
            except (AudioError, OSError) as error:
                failures += 1
                log.error(error)
                continue
            if not outputs:
                is_named = len(names) > 1 and given.format == "txt"
                lines = result.splitlines(keepends=True) if is_named else [result]
                name = f"{printable(str(path))}\t" * is_named
                print("".join(name + line for line in lines), end="", flush=True)
    if outputs or failures:
        place = f" into {given.output_dir}" if outputs else ""
        log.info(f"Transcribed {len(names) - failures} of {len(names)} files{place}.")
    return FAILED_FILES_EXIT_CODE if failures else 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="eartune transcribe",
        description="Transcribe recordings of any length.",
        epilog="A file that can't be read is named and skipped; the exit code is then 1.",
    )
    shared.add_model_arguments(parser)
    parser.add_argument("audio", nargs="+", type=Path, metavar="AUDIO", help="files or folders")
    shared.add_decoding_arguments(parser)
    shared.add_vad_argument(parser)
    parser.add_argument(
        "--channels", action="store_true", help="hear each channel apart, as for a call's two sides"
    )
    parser.add_argument("--format", choices=("txt", "json", "srt", "vtt"), help="default: txt")
    parser.add_argument(
        "--words", action="store_true", help="give each word's times and confidence, in JSON"
    )
    parser.add_argument(
        "--output-dir", type=Path, metavar="FOLDER", help="a file each, not standard output"
    )
    shared.add_overwrite_argument(parser)
    parser.add_argument(
        "--corpus",
        type=Path,
        metavar="OUT",
        help="write the confident segments as a model-labelled corpus",
    )
    parser.add_argument(
        "--min-confidence",
        type=float,
        default=MIN_CONFIDENCE,
        metavar="C",
        help="for --corpus; default: %(default)s",
    )
    return parser


def _output_paths(names: dict[Path, Path], given: argparse.Namespace) -> dict[Path, Path]:
    stems = Counter(name.with_suffix("") for name in names.values())
    outputs: dict[Path, Path] = {}
    for path, name in names.items():
        stem = name if stems[name.with_suffix("")] > 1 else name.with_suffix("")  # a.wav and a.mp3
        output = given.output_dir / f"{stem}.{given.format}"
        if output in outputs:
            raise EartuneError(
                f"{outputs[output]} and {path} would both be written to {output}. Give the folder "
                "that holds them both."
            )
        inputs = list(filter(None, [given.lm, given.terms]))
        check_output_file("--output-dir", output, given.overwrite, inputs)
        outputs[output] = path
    return {path: output for output, path in outputs.items()}


def _transcribe(
    transcriber: "eartune.Transcriber",
    path: Path,
    output_format: str,
    with_words: bool,
    progress: Callable[[float, float], None],
) -> str:
    from eartune.inference.subtitles import to_srt, to_vtt

    if output_format == "txt":
        text = transcriber.text(path, progress)
        turns = text.split("\n") if transcriber.channels else [text]
        return "".join(printable(" ".join(turn.split())) + "\n" for turn in turns)
    segments = list((transcriber.words if with_words else transcriber.segments)(path, progress))
    if output_format == "json":
        text = " ".join(segment.text for segment in segments)
        found = [asdict(segment, dict_factory=_without_unset) for segment in segments]
        result = {"audio": str(path), "text": text, "segments": found}
        return printable_json(json.dumps(result, ensure_ascii=False)) + "\n"
    return to_srt(segments) if output_format == "srt" else to_vtt(segments)


def _without_unset(fields: list[tuple[str, Any]]) -> dict[str, Any]:
    return {name: value for name, value in fields if value is not None}
