"""What any recogniser must do. To check one, subclass `Conformance` in a test file."""

import pytest
import torch
import transformers

import eartune
from eartune.audio.decoding import SAMPLE_RATE_HZ, load_audio
from eartune.batching.augmentation import SpecAugment
from eartune.config.building import build
from eartune.config.composing import compose_training
from eartune.inference.opening import ModelSource
from eartune.recognizers.protocol import Guide
from tests.support import by_heart, faults, tiny
from tests.support.runs import NOISY, outcome, train_into, trained_adapter, validations

TEXTS = ["a b c", "d", "f e a b"]
CLIPS = [tiny.tones(text) for text in TEXTS]


class Conformance:
    """A subclass gives `options` and writes `write_model` and `stock_loss`."""

    options = ()  # the overrides that choose the family
    as_taught = str  # what becomes of a label: a CTC model loses case and punctuation
    learning_by_heart = ("adapter=full", "optimizer.lr=0.01", "trainer.max_steps=200")
    seconds_per_character = 0.1

    def write_model(self, folder):
        """Save a tiny random checkpoint in `folder`, with its processor."""
        raise NotImplementedError

    def write_learner(self, folder):
        """Save a tiny checkpoint that can learn a few clips by heart."""
        self.write_model(folder)

    def stock_loss(self, folder, audio, text):
        """One clip's loss by transformers alone, summed over its tokens."""
        raise NotImplementedError

    def stock_text(self, folder, audio):
        """One clip's greedy transcript by transformers alone."""
        return stock_pipeline(folder)({"raw": audio, "sampling_rate": SAMPLE_RATE_HZ})["text"]

    @pytest.fixture(scope="class")
    def folder(self, tmp_path_factory):
        folder = tmp_path_factory.mktemp("model")
        self.write_model(folder)
        return folder

    @pytest.fixture(scope="class")
    def settings(self, folder, tiny_corpus):
        training = [*NOISY, "optimizer.lr=2e-3", "callbacks=minimal"]
        return [*tiny.overrides(folder, tiny_corpus), *training, *self.options]

    @pytest.fixture(scope="class")
    def run(self, settings, tmp_path_factory):
        return train_into(tmp_path_factory.mktemp("run"), *settings)

    @pytest.fixture
    def recognizer(self, settings, tmp_path):
        return build("model", compose_training(settings, tmp_path).config["model"])

    def test_its_loss_is_the_stock_models(self, recognizer, folder):
        expected = sum(self.stock_loss(folder, *pair) for pair in zip(CLIPS, TEXTS, strict=True))
        loss = recognizer.loss(recognizer.encode_at_full_window(CLIPS, ["en"] * len(CLIPS)), TEXTS)
        assert loss.total.item() == pytest.approx(expected, rel=1e-4)

    def test_it_decodes_as_the_stock_model_does(self, recognizer, folder):
        transcripts = recognizer.transcribe(
            recognizer.encode_at_full_window(CLIPS, ["en"] * len(CLIPS))
        )
        assert any(transcript.text for transcript in transcripts)
        for transcript, audio in zip(transcripts, CLIPS, strict=True):
            stock = " ".join(self.stock_text(folder, audio).split())
            ours = " ".join(transcript.text.split())
            assert stock.startswith(ours) if transcript.runaway else stock == ours

    def test_a_clip_is_independent_of_its_batch_mates(self, recognizer):
        together = encode(recognizer, CLIPS)
        for row, (audio, text) in enumerate(zip(CLIPS, TEXTS, strict=True)):
            alone = encode(recognizer, [audio])
            assert recognizer.transcribe(alone) == [recognizer.transcribe(together)[row]]
            only_own = [text if other == row else None for other in range(len(CLIPS))]
            expected = pytest.approx(recognizer.loss(alone, [text]).total.item(), rel=1e-4)
            assert recognizer.loss(together, only_own).total.item() == expected

    def test_a_clip_with_no_sound_does_no_harm(self, recognizer):
        recognizer.model.train()
        encoded = encode(recognizer, [CLIPS[0], CLIPS[0][:0], 0 * CLIPS[1]])
        recognizer.loss(encoded, [TEXTS[0], None, ""]).total.backward()
        gradients = [p.grad for p in recognizer.model.parameters() if p.grad is not None]
        assert 0 < torch.nn.utils.get_total_norm(gradients) < torch.inf

    def test_a_guide_gives_its_own_logits_and_changes_nothing_else(self, recognizer):
        plain = recognizer.loss(encode(recognizer, CLIPS[1:2]), TEXTS[1:2])
        labels = [Guide(TEXTS[0]), TEXTS[1], Guide(TEXTS[2])]
        mixed = recognizer.loss(encode(recognizer, CLIPS), labels)
        assert mixed.tokens == plain.tokens
        assert mixed.total.item() == pytest.approx(plain.total.item(), rel=1e-4)
        torch.testing.assert_close(mixed.logits, plain.logits, atol=1e-4, rtol=0)
        for row, guided in zip((0, 2), mixed.guided_logits, strict=True):
            alone = recognizer.loss(encode(recognizer, [CLIPS[row]]), [TEXTS[row]])
            torch.testing.assert_close(guided, alone.logits, atol=1e-4, rtol=0)

    def test_masks_spare_the_replayed_rows(self, recognizer):
        labels = list(map(Guide, TEXTS))
        plain = recognizer.loss(encode(recognizer, CLIPS), labels).guided_logits
        torch.manual_seed(0)
        encoded = encode(recognizer, CLIPS, augment=SpecAugment(2.0, spared_rows=[2]))
        masked = recognizer.loss(encoded, labels).guided_logits
        assert list(map(torch.equal, plain, masked)) == [False, False, True]

    @pytest.mark.parametrize("option", ["adapter=full", "model.gradient_checkpointing=true"])
    def test_it_trains_whole_and_with_less_memory(self, settings, tmp_path, option):
        short = [option, "trainer.max_steps=2", "trainer.log_every_n_steps=1"]
        run = train_into(tmp_path, *tiny.without_adapter_settings(settings), *short)
        assert min(validations(run, "train/gradient_norm").values()) > 0

    def test_the_saved_adapter_is_the_validated_model(self, run, tiny_corpus):
        losses, (adapter, step) = validations(run, "val/loss"), trained_adapter(run)
        assert len(set(losses.values())) > 1  # it did train
        assert validation_loss(adapter, tiny_corpus) == pytest.approx(losses[step], rel=1e-5)
        again = eartune.evaluate(run.path, tiny_corpus).predictions
        scored = run.read_predictions("final")
        assert [clip.hypothesis for clip in again] == [clip.hypothesis for clip in scored]

    def test_a_resumed_run_is_the_whole_one(self, run, settings, tmp_path, monkeypatch):
        step = "eartune.training.module.SpeechModule.training_step"
        faults.signal_at(step, 6, "SIGTERM", monkeypatch)
        with pytest.raises(SystemExit):
            train_into(tmp_path, *settings)
        assert outcome(train_into(tmp_path, *settings)) == outcome(run)

    def test_its_export_is_the_same_model(self, run, tmp_path):
        adapter, _ = trained_adapter(run)
        check = eartune.export(adapter, tmp_path / "out")  # which runs it in a stock pipeline
        assert check.identical == check.clips > 0
        assert loss_of(tmp_path / "out") == pytest.approx(loss_of(adapter), rel=1e-4)

    def test_labels_learnt_by_heart_are_written_back(self, tmp_path):
        folder, corpus = tmp_path / "model", tmp_path / "corpus"
        folder.mkdir()
        self.write_learner(folder)
        by_heart.write_corpus(corpus, by_heart.SHORT_LABELS, self.seconds_per_character)
        settings = [*tiny.overrides(folder, corpus), *self.options, *by_heart.settings(corpus)]
        if "adapter=full" in self.learning_by_heart:
            settings = tiny.without_adapter_settings(settings)
        run = train_into(tmp_path / "run", *settings, *self.learning_by_heart)
        eartune.export(run.path, tmp_path / "out")
        expected = list(map(self.as_taught, by_heart.SHORT_LABELS))

        def heard(texts):
            return [text.strip() if self.as_taught is str else text.lower() for text in texts]

        final = heard(clip.hypothesis for clip in run.read_predictions("final"))
        assert final == expected, final
        for model in (run.path, tmp_path / "out"):
            again = eartune.evaluate(model, corpus, split="train").predictions
            assert heard(clip.hypothesis for clip in again) == expected
        stock = (self.stock_text(tmp_path / "out", audio) for audio in by_heart.audio_of(corpus))
        assert heard(stock) == expected

    def test_it_scores_in_half_precision(self, run):
        assert loss_of(run.path, "bf16-mixed") == pytest.approx(loss_of(run.path), rel=0.05)

    def test_it_transcribes_a_long_recording(self, run, tmp_path):
        silence = 0 * tiny.tones("a a a a")
        tiny.write_audio(tmp_path / "long.wav", *[CLIPS[0], silence] * 3)
        segments = list(eartune.Transcriber(run.path, vad=False).segments(tmp_path / "long.wav"))
        times = [time for segment in segments for time in (segment.start, segment.end)]
        assert times
        assert times == sorted(times)
        assert times[-1] <= 6.3


def encode(recognizer, clips, **options):
    return recognizer.encode(clips, ["en"] * len(clips), **options)


def validation_loss(adapter, corpus):
    """That of an adapter, as a CPU loads it from the folder."""
    recognizer = ModelSource.find(adapter).listen(device="cpu", window="cached")
    clips = tiny.read_manifest(corpus / "val.jsonl")
    audio = [load_audio(corpus / clip["audio_filepath"]) for clip in clips]
    loss = recognizer.loss(encode(recognizer, audio), [clip["text"] for clip in clips])
    return loss.total.item() / loss.tokens


def loss_of(model, precision="32-true"):
    recognizer = ModelSource.find(model).listen(precision=precision)
    return recognizer.loss(encode(recognizer, CLIPS), TEXTS).total.item()


def stock_pipeline(folder, **options):
    return transformers.pipeline(
        "automatic-speech-recognition", str(folder), device="cpu", **options
    )
