import os
import random

import av
import numpy as np
import pytest
import soundfile

from eartune.audio.decoding import SAMPLE_RATE_HZ, AudioBytes, AudioError, load_audio, probe_audio

SECONDS = 3
SOUNDFILE_FORMATS = {
    "wav": ("WAV", "PCM_16"),
    "flac": ("FLAC", None),
    "mp3": ("MP3", None),
    "vorbis": ("OGG", "VORBIS"),
    "opus": ("OGG", "OPUS"),
    "sphere": ("NIST", None),
}
FFMPEG_FORMATS = {
    "webm": ("webm", "libopus", {"live": "1"}),  # as browsers write it: no length and no index
    "m4a": ("ipod", "aac", {}),
    "mp3 without a length": ("mp3", "libmp3lame", {"write_xing": "0"}),
}


def chirp(rate_hz):
    """No stretch of it resembles another, so a misplaced segment shows."""
    time = np.arange(SECONDS * rate_hz) / rate_hz
    return (0.3 * np.sin(2 * np.pi * (150 * time + 100 * time**2))).astype(np.float32)


def encode(path, kind):
    if kind in SOUNDFILE_FORMATS:
        container, subtype = SOUNDFILE_FORMATS[kind]
        soundfile.write(path, chirp(48_000), 48_000, format=container, subtype=subtype)
        return
    container, codec, options = FFMPEG_FORMATS[kind]
    with av.open(str(path), "w", format=container, container_options=options) as file:
        stream = file.add_stream(codec, rate=48_000, layout="mono")
        frame = av.AudioFrame.from_ndarray(chirp(48_000)[None], format="flt", layout="mono")
        frame.sample_rate, frame.pts = 48_000, 0
        file.mux([*stream.encode(frame), *stream.encode(None)])


@pytest.fixture(scope="module")
def encoded(tmp_path_factory):
    """One file in each format, all under an extension that says nothing true."""
    folder = tmp_path_factory.mktemp("audio")
    paths = {kind: folder / f"{kind}.raw" for kind in SOUNDFILE_FORMATS | FFMPEG_FORMATS}
    for kind, path in paths.items():
        encode(path, kind)
    return paths


def best_match(part, whole):
    """Where in `whole` the part fits best, in seconds, and how well, from 0 to 1."""
    spectrum = np.fft.rfft(whole) * np.fft.rfft(part, len(whole)).conj()
    at = int(np.argmax(np.fft.irfft(spectrum, len(whole))))
    return at / SAMPLE_RATE_HZ, np.corrcoef(part, whole[at : at + len(part)])[0, 1]


@pytest.mark.parametrize("kind", SOUNDFILE_FORMATS | FFMPEG_FORMATS)
def test_each_format_is_told_by_content(encoded, kind):
    samples = load_audio(encoded[kind])
    assert samples.dtype == np.float32
    assert len(samples) / SAMPLE_RATE_HZ == pytest.approx(SECONDS, abs=0.06)
    assert probe_audio(encoded[kind]).seconds == pytest.approx(SECONDS, abs=0.06)
    assert not probe_audio(encoded[kind]).truncated
    assert best_match(chirp(SAMPLE_RATE_HZ)[8_000:24_000], samples)[1] > 0.98
    in_memory = load_audio(AudioBytes("clip", encoded[kind].read_bytes()))
    np.testing.assert_array_equal(in_memory, samples)


@pytest.mark.parametrize("kind", SOUNDFILE_FORMATS | FFMPEG_FORMATS)
@pytest.mark.parametrize("start", [0.25, 1.75])
def test_a_segment_is_that_stretch_of_the_whole(encoded, kind, start, capfd):
    segment = load_audio(encoded[kind], start, 0.5)
    at_seconds, likeness = best_match(segment, load_audio(encoded[kind]))
    assert len(segment) == pytest.approx(SAMPLE_RATE_HZ / 2, abs=1)
    assert at_seconds == pytest.approx(start, abs=0.002)
    assert likeness > 0.98
    assert not capfd.readouterr().err


@pytest.mark.parametrize("kind", SOUNDFILE_FORMATS)
def test_a_long_file_has_no_glitch_between_blocks(encoded, kind, monkeypatch):
    in_one_block = load_audio(encoded[kind])
    monkeypatch.setattr("eartune.audio.decoding.BLOCK_FRAMES", 40_000)
    np.testing.assert_allclose(load_audio(encoded[kind]), in_one_block, atol=1e-4)


def test_a_variable_rate_mp3_that_states_no_length_is_read_to_its_end(tmp_path):
    samples = np.zeros(SECONDS * 48_000, np.float32)
    samples[:24_000] = np.random.default_rng(0).uniform(-0.8, 0.8, 24_000)
    path = tmp_path / "loud_then_quiet.mp3"
    soundfile.write(path, samples, 48_000, bitrate_mode="VARIABLE", compression_level=0.2)
    content = path.read_bytes()
    path.write_bytes(content[content.index(content[:2], 100) :])  # drop the frame with the length
    assert len(load_audio(path)) / SAMPLE_RATE_HZ == pytest.approx(SECONDS, abs=0.06)


@pytest.mark.parametrize("rate_hz", [8_000, 16_000, 22_050, 96_000])
def test_any_rate_and_channel_count_becomes_mono_16_khz(tmp_path, rate_hz):
    path, quiet = tmp_path / "three.wav", np.zeros(SECONDS * rate_hz)
    soundfile.write(path, np.stack([quiet, chirp(rate_hz), quiet], axis=1), rate_hz, "FLOAT")
    wanted = chirp(SAMPLE_RATE_HZ)[200:-200]
    np.testing.assert_allclose(load_audio(path)[200:-200], wanted / 3, atol=1e-3)
    np.testing.assert_allclose(load_audio(path, channel=1)[200:-200], wanted, atol=1e-3)


@pytest.mark.parametrize("kind", ["wav", "vorbis", "opus", "sphere"])
def test_truncation_that_decodes_cleanly_is_noticed(encoded, kind):
    content = encoded[kind].read_bytes()
    assert probe_audio(AudioBytes("cut", content[: len(content) * 9 // 10])).truncated


def test_a_wav_written_to_a_pipe_is_not_truncated(encoded):
    content = bytearray(encoded["wav"].read_bytes())
    content[4:8] = content[40:44] = b"\xff\xff\xff\xff"
    header = probe_audio(AudioBytes("piped", bytes(content)))
    assert (header.seconds, header.truncated) == (SECONDS, False)


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda path: None, "no such audio file"),
        (lambda path: path.touch(), "the file is empty"),
        (lambda path: path.mkdir(), "not a regular file"),
        (os.mkfifo, "not a regular file"),
        (lambda path: path.write_text("<html>Not found</html>"), "not audio"),
        (lambda path: soundfile.write(path, [], 16_000), "holds no audio"),
        (lambda path: soundfile.write(path, [np.nan] * 9, 16_000, "FLOAT"), "NaN"),
    ],
)
def test_errors_name_the_file_and_the_cause(tmp_path, make, reason):
    make(tmp_path / "clip.wav")
    with pytest.raises(AudioError, match=rf"clip\.wav: .*{reason}"):
        load_audio(tmp_path / "clip.wav")


def test_a_playlist_posing_as_audio_opens_no_other_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    encode(tmp_path / "private.wav", "wav")
    (tmp_path / "clip.wav").write_text("ffconcat version 1.0\nfile private.wav\n")
    with pytest.raises(AudioError, match="not audio"):
        load_audio("clip.wav")


@pytest.mark.parametrize("kind", SOUNDFILE_FORMATS | FFMPEG_FORMATS)
def test_damaged_files_give_samples_or_an_audio_error(encoded, kind):
    generator = random.Random(kind)
    for _ in range(15):
        content = bytearray(encoded[kind].read_bytes())
        for _ in range(generator.randint(1, 6)):
            reach = generator.choice([80, len(content)])
            content[generator.randrange(reach)] = generator.randrange(256)
        try:
            samples = load_audio(AudioBytes("damaged", bytes(content)), generator.choice([0, 1.5]))
        except AudioError:
            continue
        assert samples.ndim == 1
        assert np.isfinite(samples).all()


def test_channels_that_cancel_keep_their_sound(tmp_path):
    wave = 0.3 * np.sin(np.arange(16_000) / 10)
    soundfile.write(tmp_path / "a.wav", np.stack([-0.9 * wave, wave], axis=1), 16_000, "FLOAT")
    np.testing.assert_allclose(load_audio(tmp_path / "a.wav"), wave, atol=1e-6)


@pytest.mark.parametrize("scale", [1, 2**15, 2**31])
def test_floats_on_an_integer_scale_are_brought_to_full_scale(tmp_path, scale):
    wave = 0.3 * np.sin(np.arange(16_000) / 10)
    soundfile.write(tmp_path / "a.wav", scale * wave, 16_000, "FLOAT")
    np.testing.assert_allclose(load_audio(tmp_path / "a.wav"), wave, atol=1e-6)


def test_a_segment_is_read_from_a_file_that_can_not_seek(tmp_path):
    soundfile.write(
        tmp_path / "a.wav", 0.3 * np.sin(np.arange(48_000) ** 1.2 / 90), 16_000, "GSM610"
    )
    whole = load_audio(tmp_path / "a.wav")
    np.testing.assert_array_equal(load_audio(tmp_path / "a.wav", 1, 1), whole[16_000:32_000])


def write_video(path, *tracks):
    """A picture from 0 s on. Each track is its start in seconds, its gain and if it is default."""
    with av.open(str(path), "w", format="matroska") as file:
        picture = file.add_stream("mpeg4", rate=1, width=16, height=16)
        streams = [file.add_stream("flac", rate=16_000, layout="mono") for _ in tracks]
        for stream, (*_, is_default) in zip(streams, tracks, strict=True):
            stream.disposition = int(is_default)
        file.mux([*picture.encode(av.VideoFrame(16, 16, "yuv420p")), *picture.encode(None)])
        for stream, (start, gain, _) in zip(streams, tracks, strict=True):
            frame = av.AudioFrame.from_ndarray(gain * chirp(16_000)[None], "flt", "mono")
            frame.sample_rate, frame.pts = 16_000, start * 16_000
            file.mux([*stream.encode(frame), *stream.encode(None)])
    return path


@pytest.mark.parametrize("start", [0, 1.5, 2.5, 4])
def test_a_videos_times_count_from_its_picture(tmp_path, start):
    path = write_video(tmp_path / "late.mkv", (2, 1, True))
    heard = np.concatenate([np.zeros(2 * 16_000), chirp(16_000)])
    assert probe_audio(path).seconds == pytest.approx(2 + SECONDS)
    expected = heard[round(start * 16_000) :][:16_000]
    np.testing.assert_allclose(load_audio(path, start, 1), expected, atol=1e-3)


def test_of_several_tracks_only_the_default_one_is_taken(tmp_path):
    path = write_video(tmp_path / "dubbed.mkv", (0, 0, False), (0, 1, True))
    np.testing.assert_allclose(load_audio(path), chirp(16_000), atol=1e-3)
    with pytest.raises(AudioError, match="2 audio tracks"):
        load_audio(write_video(path, (0, 0, True), (0, 1, True)))
