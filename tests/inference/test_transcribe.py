import json

import pytest
import soundfile

from eartune.inference.subtitles import to_srt, to_vtt
from eartune.inference.transcriber import Transcriber
from eartune.recognizers.protocol import Segment
from tests.support import tiny

pytestmark = pytest.mark.usefixtures("tones_are_speech")


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, tiny.tones(text), 16_000)
    return path


def test_a_clip_reads_as_in_the_run_from_python_and_the_command(eartune, adapted_run):
    transcriber = Transcriber(adapted_run.path)
    clips = tiny.read_manifest(adapted_run.predictions_path("final"))
    assert [transcriber.text(c["audio"]) for c in clips] == [c["hypothesis"] for c in clips]
    printed = eartune("transcribe", adapted_run.path, clips[0]["audio"]).out
    assert printed == clips[0]["hypothesis"] + "\n"


@pytest.mark.parametrize("model", ["trained_model", "tiny_ctc_model"])
def test_times_are_in_order_and_inside_the_recording(eartune, model, request, tmp_path):
    audio = write(tmp_path / "long.wav", "a b c d e f b a d e " * 12)
    arguments = "transcribe", request.getfixturevalue(model), audio, "--format", "json"
    arguments += "--language", "en"
    result = json.loads(eartune(*arguments).out)
    times = [segment[edge] for segment in result["segments"] for edge in ("start", "end")]
    assert times == sorted(times)
    assert 27 < times[-1] <= 36
    assert json.loads(eartune(*arguments).out) == result


def test_one_bad_file_does_not_lose_the_others(eartune, adapted_run, tmp_path):
    for name in ("a.wav", "a.flac", "deeper/z.wav"):
        write(tmp_path / "in" / name, "c d")
    (tmp_path / "in" / "broken.wav").write_text("no audio")
    options = ["--format", "vtt", "--output-dir", tmp_path / "out"]
    printed = eartune("transcribe", adapted_run.path, tmp_path / "in", *options, exit_code=1)
    written = {str(p.relative_to(tmp_path / "out")) for p in (tmp_path / "out").rglob("*.vtt")}
    assert written == {"a.wav.vtt", "a.flac.vtt", "deeper/z.vtt"}
    assert "broken.wav: not audio" in printed.err
    assert "3 of 4" in printed.err


def test_subtitles_keep_text_as_text():
    segments = [Segment(3599.9996, 3661.5, "<b>a</b> -->\n\nb & c")]
    assert to_srt(segments) == "1\n01:00:00,000 --> 01:01:01,500\n‹b›a‹/b› --› b & c\n\n"
    assert to_vtt(segments) == (
        "WEBVTT\n\n01:00:00.000 --> 01:01:01.500\n&lt;b&gt;a&lt;/b&gt; --&gt; b &amp; c\n\n"
    )
