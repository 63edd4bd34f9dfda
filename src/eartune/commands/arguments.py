"""Command-line options that several commands share."""

import argparse
import pkgutil
import sys
from collections.abc import Callable
from typing import Any

from eartune.corpora.columns import USUAL_COLUMNS
from eartune.corpora.layouts import READERS
from eartune.errors import EartuneError
from eartune.scoring import NORMALIZER_NAMES
from eartune.scoring.estimates import METRICS

CONDITION_OPTIONS = ("noise", "snr", "rooms", "telephone")


def add_model_arguments(parser: argparse.ArgumentParser, several: bool = False) -> None:
    kinds = "a run, a sweep, an adapter, an export or a hub name"
    if several:
        parser.add_argument("model", nargs="+", metavar="MODEL", help=f"{kinds}; or several")
    else:
        parser.add_argument("model", metavar="MODEL", help=kinds)
    parser.add_argument("--base", help="where an adapter's base model is, if it has moved")


def add_decoding_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--language", help="such as en; default: what the model was trained on")
    parser.add_argument("--beams", type=int, default=1, metavar="N", help="default: 1, greedy")
    parser.add_argument(
        "--terms", metavar="FILE", help="words and phrases to favour, one on each line"
    )
    parser.add_argument(
        "--lm", metavar="FILE", help="plain text of the domain, or an ARPA file, to guide decoding"
    )
    parser.add_argument(
        "--lm-weight", type=float, metavar="W", help="default: chosen on validation clips"
    )
    add_device_argument(parser)


def add_vad_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--no-vad",
        dest="vad",
        action="store_false",
        help="find speech by loudness, not with a voice activity detector",
    )


def add_condition_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("conditions to score under, each beside the clean clips")
    group.add_argument("--noise", metavar="FOLDER", help="sounds to mix in")
    group.add_argument(
        "--snr",
        nargs="+",
        type=float,
        default=[],
        metavar="DB",
        help="the ratios of speech to noise; default: 5",
    )
    group.add_argument("--rooms", metavar="FOLDER", help="impulse responses")
    group.add_argument("--telephone", action="store_true", help="a simulated landline")


def add_device_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--device", default="auto", help="cpu, cuda, cuda:1, mps; default: the best"
    )


def add_corpus_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("corpus", metavar="CORPUS", help="a folder, or one manifest")
    parser.add_argument("--layout", help=f"instead of detecting it: {', '.join(READERS)}")
    parser.add_argument(
        "--audio-root", metavar="FOLDER", help="where the audio is, if the manifest's paths are old"
    )
    parser.add_argument(
        "--column",
        action="append",
        default=[],
        metavar="FIELD=NAME",
        help=f"the column that holds a field ({', '.join(USUAL_COLUMNS)}); may be repeated",
    )
    parser.add_argument(
        "--tier", metavar="NAME", help="of Praat or ELAN files: names, or a pattern such as 'tx@*'"
    )
    parser.add_argument(
        "--allow-commands",
        action="store_true",
        help="run the shell commands in a wav.scp; only for a corpus that you trust",
    )
    parser.add_argument(
        "--blank-is-silence",
        action="store_true",
        help="a blank transcript is right even beside loud audio",
    )
    parser.add_argument(
        "--literal-text",
        action="store_true",
        help="all of a transcript is words, even what looks like times, markup or marks",
    )
    parser.add_argument(
        "--first-channel", type=int, choices=(0, 1), help="what a channel column counts from"
    )
    add_encoding_argument(parser)


def add_recounting_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--metric", choices=METRICS, help="work out this from the saved transcripts"
    )
    parser.add_argument(
        "--normalizer",
        metavar="N",
        help=f"count anew with {', '.join(NORMALIZER_NAMES)}, or package.function",
    )


def add_overwrite_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--overwrite",
        action="store_true",
        help="replace what is there already, unless it is a run's or a corpus's",
    )


def add_skip_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--skip-unusable", action="store_true", help="leave out the clips that can't be scored"
    )


def add_drop_tags_argument(parser: argparse.ArgumentParser, default: bool | None) -> None:
    parser.add_argument(
        "--drop-tags",
        action=argparse.BooleanOptionalAction,
        default=default,
        help="whether to ignore [noise], <unk> and such; by default they are",
    )


def add_encoding_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--encoding", metavar="NAME", help="of the files that are not Unicode; default: detected"
    )


def reading_options(given: argparse.Namespace) -> dict[str, Any]:
    """The fields of `ReadOptions` that `add_corpus_arguments` has flags for."""
    for pair in given.column:
        if "=" not in pair:
            raise EartuneError(f"--column takes FIELD=NAME, such as text=sentence, not {pair!r}.")
    columns = dict(pair.split("=", 1) for pair in given.column)
    names = ["layout", "audio_root", "allow_commands", "encoding", "tier", "blank_is_silence"]
    names += ["literal_text", "first_channel"]
    return {"columns": columns, **{name: getattr(given, name) for name in names}}


def normalizer_spec(name: str) -> str | Callable[[str], str]:
    if "." not in name and ":" not in name:
        return name
    sys.path.append("")  # an installed command doesn't look in the current folder by itself
    try:
        found = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise EartuneError(f"Cannot import --normalizer {name}: {error}.") from None
    function: Callable[[str], str] = found() if isinstance(found, type) else found
    if not callable(function):
        raise EartuneError(f"--normalizer {name} is not a function from text to text.")
    return function
