"""Noise, rooms and telephones: the signals, training with them, and scoring under them."""

import json
import shutil
import tracemalloc

import numpy as np
import pytest
import soundfile

import eartune as library
from eartune.batching.conditions import Condition, Sounds, reverberate, through_telephone
from eartune.errors import EartuneError
from eartune.inference.opening import ModelSource
from eartune.inference.run_corpus import leave_out_known_sounds
from tests.support import faults, tiny
from tests.support.runs import outcome, sweep_into, validations

RATE = 16_000
SPEECH = tiny.tones("a c e")


def write_sound(path, samples, rate_hz=RATE):
    path.parent.mkdir(exist_ok=True)
    soundfile.write(path, samples, rate_hz)
    return path.parent


def hiss(seconds, seed=0):
    return 0.1 * np.random.default_rng(seed).standard_normal(int(seconds * RATE))


@pytest.fixture
def noise(tmp_path):
    write_sound(tmp_path / "noise" / "short.flac", hiss(0.2), 44_100)
    return write_sound(tmp_path / "noise" / "knock.wav", np.r_[np.zeros(3 * RATE), hiss(1, 1)])


@pytest.fixture
def rooms(tmp_path):
    response = np.r_[np.zeros(800), 0.9, hiss(0.3) * np.geomspace(1, 0.01, 4_800)]
    return write_sound(tmp_path / "rooms" / "hall.wav", np.c_[response, -response])


@pytest.fixture
def degraded(noise, rooms):
    return f"data.noise={noise}", f"data.rooms={rooms}", "data.telephone_share=0.3"


@pytest.mark.parametrize("snr_db", [0, 5, 20])
@pytest.mark.parametrize("varies", [False, True])
def test_noise_is_at_the_asked_ratio_even_from_a_mostly_silent_file(noise, snr_db, varies):
    condition = Condition(noise=Sounds(noise, "--noise"), snr_db=snr_db, varies_noise=varies)
    quiet = 0.05 * SPEECH
    for seed in range(10):
        added = condition.apply(quiet, np.random.default_rng(seed)) - quiet
        assert 20 * np.log10(quiet.std() / added.std()) == pytest.approx(snr_db, abs=0.01)


def test_a_room_keeps_the_time_and_the_level_of_the_direct_sound():
    click, response = np.zeros(4_000, "f"), np.zeros(2_000, "f")
    click[1_000], response[[700, 1_200]] = 0.5, (0.8, 0.6)
    wet = reverberate(click, response)
    assert np.flatnonzero(np.abs(wet) > 1e-4).tolist() == [1_000, 1_500]
    assert wet.std() == pytest.approx(click.std())


@pytest.mark.parametrize(("pitch_hz", "gain"), [(100, 0), (1_000, 1), (3_000, 1), (5_000, 0)])
def test_a_telephone_passes_only_its_band(pitch_hz, gain):
    tone = 0.3 * np.sin(2 * np.pi * pitch_hz * np.arange(RATE + 1) / RATE).astype("f")
    heard = through_telephone(tone)
    assert len(heard) == len(tone)
    assert (heard - gain * tone).std() < 0.03 * tone.std()


def test_a_long_noise_is_not_read_whole(tmp_path):
    folder = write_sound(tmp_path / "noise" / "ten-minutes.wav", hiss(600))
    tracemalloc.start()
    Sounds(folder, "--noise").draw_noise(RATE, np.random.default_rng(0))
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak_bytes < 2e6


def test_training_hears_them_but_validation_does_not(train, degraded):
    plain = train("optimizer.lr=0", name="plain")
    for index, setting in enumerate(degraded):
        run = train("optimizer.lr=0", setting, name=str(index))
        assert validations(run, "val/loss") == validations(plain, "val/loss")
        assert validations(run, "train/loss") != validations(plain, "train/loss")


def test_a_resume_workers_and_a_shared_cell_draw_the_same(
    train, tiny_overrides, degraded, tmp_path, monkeypatch
):
    settings = [*degraded, "callbacks=wer_early_stop"]
    patience = "callbacks.early_stopping.patience"
    whole = outcome(train(*settings, f"{patience}=2", name="whole"))
    grid = [f"{patience}=1,2", "hydra/sweeper=shared"]
    cells = sweep_into(tmp_path / "sweep", *tiny_overrides, *settings, *grid)
    assert outcome(cells["patience=2"]) == whole
    faults.signal_at(
        "eartune.training.module.SpeechModule.training_step", 6, "SIGTERM", monkeypatch
    )
    with pytest.raises(SystemExit):
        train(*settings, f"{patience}=2")
    assert outcome(train(*settings, f"{patience}=2", "data.num_workers=1")) == whole


def test_other_sounds_do_not_resume_but_moved_ones_do(train, refusal, noise):
    train(f"data.noise={noise}", "trainer.max_epochs=1")
    moved = noise.rename(noise.with_name("moved"))
    assert train(f"data.noise={moved}").read_summary().finished
    write_sound(moved / "more.wav", hiss(1))
    assert "data.noise (its files)" in refusal(f"data.noise={moved}", "trainer.max_epochs=3")


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("data.noise=nowhere", "data.noise=nowhere doesn't exist"),
        ("data.telephone_share=30", "must be a fraction"),
        ("data.snr_db=5", "such as [0,20]"),
        ("data.snr_db=[20,0]", "such as [0,20]"),
    ],
)
def test_a_slip_is_refused(refusal, setting, message):
    assert message in refusal(setting)


def test_a_broken_or_silent_folder_is_named(tiny_model, tiny_corpus, noise, tmp_path):
    (noise / "broken.wav").write_text("no audio")
    silent = write_sound(tmp_path / "silent" / "a.wav", np.zeros(RATE))
    for options, message in [
        ({"noise": noise}, "broken.wav: not audio"),
        ({"rooms": silent}, "is silent"),
        ({"snr": 5}, "needs --noise"),
    ]:
        with pytest.raises(EartuneError, match=message):
            library.evaluate(tiny_model, tiny_corpus, **options)


def test_evaluate_and_compare_give_each_condition_the_same_score(
    eartune, adapted_run, tiny_corpus, noise, rooms
):
    flags = "--noise", noise, "--snr", 10, -15, "--rooms", rooms, "--telephone"
    arguments = "evaluate", adapted_run.path, tiny_corpus
    score = json.loads(eartune(*arguments, *flags, "--json").out)
    rows = {row.pop("name"): row for row in score.pop("conditions")}
    assert list(rows) == ["clean", "noise 10 dB", "noise -15 dB", "rooms", "telephone"]
    assert score == rows["clean"] == json.loads(eartune(*arguments, "--json").out)
    assert rows["noise -15 dB"]["cer"] != score["cer"]
    assert "noise -15 dB" in eartune(*arguments, *flags).out

    one_by_one = library.evaluate(*arguments[1:], noise=noise, snr=-15, batch_size=1)
    assert one_by_one.conditions["noise -15 dB"].figures == rows["noise -15 dB"]
    compared = eartune("compare", adapted_run.path, "--test-sets", tiny_corpus, *flags, "--json")
    scores = json.loads(compared.out)["test_sets"][-1]["scores"]
    assert [own["cer"] for own in scores.values()] == [row["cer"] for row in rows.values()]
    assert list(scores)[:2] == ["tones", "tones, noise 10 dB"]
    assert "--test-sets" in eartune("compare", adapted_run.path, "--telephone", exit_code=2).err


@pytest.mark.parametrize("kind", ["noise", "rooms"])
def test_no_model_is_scored_under_a_sound_that_it_trained_with(
    eartune, train, tiny_corpus, tmp_path, request, kind
):
    sounds = request.getfixturevalue(kind)
    run = train(f"data.{kind}={sounds}", "trainer.max_steps=1")
    eartune("export", run.path, tmp_path / "exported")
    copies = sounds.rename(tmp_path / "copies")
    for file in list(copies.iterdir()):
        file.rename(file.with_stem(f"other {file.stem}"))
    for command in [
        ("evaluate", run.path, tiny_corpus),
        ("evaluate", tmp_path / "exported", tiny_corpus),
        ("compare", run.path, "--test-sets", tiny_corpus),
    ]:
        assert "Keep other sounds" in eartune(*command, f"--{kind}", copies, exit_code=2).err

    new = write_sound(tmp_path / "new" / "z.wav", hiss(1, 2))
    shutil.copy(new / "z.wav", copies)
    heard = []
    for folder in (copies, new):
        condition = Condition(**{kind: Sounds(folder, f"--{kind}")})
        leave_out_known_sounds([condition], [ModelSource.find(run.path)])
        heard.append([condition.apply(SPEECH, np.random.default_rng(seed)) for seed in range(8)])
    assert np.array_equal(*heard)
