"""The rows of the manifests that eartune writes. They refer to recordings, and copy no audio."""

from pathlib import Path
from typing import Any

from eartune.corpora.records import Utterance

LEFT_OUT_FILE = "left_out.jsonl"  # beside the manifests that `eartune align` writes


def manifest_row(clip: Utterance, **more: Any) -> dict[str, Any]:
    """A line of JSON Lines that reads back as the clip. An id that is empty is made on reading."""
    row = {
        "id": clip.id or None,
        "audio_filepath": str(Path(clip.audio).absolute()),
        "offset": round(clip.start, 3) if clip.is_segment else None,
        "duration": round(clip.duration, 3) or None,
        "text": clip.text,
        "speaker": clip.speaker,
        "language": clip.language,
        "channel": None
        if clip.channel is None
        else "ABCD"[clip.channel : clip.channel + 1] or clip.channel,
        "model_labelled": clip.model_labelled or None,
    }
    written = {key: value for key, value in row.items() if value is not None} | more
    return written | {name: value for name, value in clip.columns if name not in written}


def is_aligned(clip: Utterance) -> bool:
    """Whether `eartune align` kept it because a model heard its words."""
    columns = dict(clip.columns)
    manifest = clip.where.rpartition(":")[0]
    return "aligned" in columns or (
        "score" in columns and (Path(manifest).parent / LEFT_OUT_FILE).exists()
    )
