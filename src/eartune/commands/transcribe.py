"""`eartune transcribe`: recordings to text, JSON or subtitles."""

import argparse
import io
import json
import logging
import sys
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import asdict
from functools import partial
from pathlib import Path

import eartune
from eartune.audio import AudioError
from eartune.commands import arguments as shared
from eartune.corpora.audio_paths import AUDIO_SUFFIXES
from eartune.cpu import reusing_memory
from eartune.errors import EartuneError
from eartune.messages import quiet_models
from eartune.runs.atomic import write_text
from eartune.terminal import printable, printable_json, showing_progress

log = logging.getLogger(__name__)

FAILED_FILES_EXIT_CODE = 1


def main(arguments: Sequence[str]) -> int:
    given = _parser().parse_args(arguments)
    names = _find_audio(given.audio)
    outputs = _output_paths(names, given) if given.output_dir else {}
    if len(names) > 1 and not outputs and given.format in ("srt", "vtt"):
        raise EartuneError(f"{len(names)} recordings need a subtitle file each: give --output-dir.")

    from eartune.gpu import is_the_cpu  # late, for a quick --help

    with quiet_models(), reusing_memory(is_the_cpu(given.device)):
        return _transcribe_all(names, outputs, given)


def _transcribe_all(
    names: dict[Path, Path], outputs: dict[Path, Path], given: argparse.Namespace
) -> int:
    options = {name: getattr(given, name) for name in ("language", "beams", "base", "device")}
    transcriber = eartune.Transcriber(given.model, **options)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
    failures = 0
    with showing_progress() as show:
        for number, path in enumerate(names, start=1):
            progress = partial(show, f"{number}/{len(names)} {path.name}")
            progress(0, 1)
            try:
                result = _transcribe(transcriber, path, given.format, progress)
                if outputs:
                    write_text(outputs[path], result)
            except (AudioError, OSError) as error:
                failures += 1
                log.error(error)
                continue
            if not outputs:
                is_named = len(names) > 1 and given.format == "txt"
                print(f"{printable(str(path))}\t" * is_named + result, end="", flush=True)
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
    parser.add_argument("--format", choices=("txt", "json", "srt", "vtt"), default="txt")
    parser.add_argument(
        "--output-dir", type=Path, metavar="FOLDER", help="a file each, not standard output"
    )
    parser.add_argument(
        "--overwrite", action="store_true", help="also replace transcripts beside their audio"
    )
    return parser


def _find_audio(paths: Sequence[Path]) -> dict[Path, Path]:
    """Each file, and its name below the folder that was given."""
    names = {}
    for path in paths:
        if not path.is_dir():
            names[path] = Path(path.name)
            continue
        files = [
            file
            for file in sorted(path.rglob("*"))
            if file.suffix.lower() in AUDIO_SUFFIXES and not file.name.startswith(".")
        ]
        if not files:
            raise EartuneError(f"{path} holds no audio files. Give a folder that does, or files.")
        names.update((file, file.relative_to(path)) for file in files)
    return names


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
        is_beside_audio = output.parent.resolve() == path.parent.resolve()
        if is_beside_audio and output.exists() and not given.overwrite:
            raise EartuneError(
                f"{output} exists, and may be its recording's reference. Give another "
                "--output-dir, or --overwrite."
            )
        outputs[output] = path
    return {path: output for output, path in outputs.items()}


def _transcribe(
    transcriber: "eartune.Transcriber",
    path: Path,
    output_format: str,
    progress: Callable[[float, float], None],
) -> str:
    from eartune.inference.subtitles import to_srt, to_vtt

    if output_format == "txt":
        return printable(" ".join(transcriber.text(path, progress).split())) + "\n"
    segments = list(transcriber.segments(path, progress))
    if output_format == "json":
        text = " ".join(segment.text for segment in segments)
        result = {"audio": str(path), "text": text, "segments": list(map(asdict, segments))}
        return printable_json(json.dumps(result, ensure_ascii=False)) + "\n"
    return to_srt(segments) if output_format == "srt" else to_vtt(segments)
