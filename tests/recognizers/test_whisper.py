import numpy as np
import pytest
import torch
from transformers import WhisperProcessor

from eartune.adapters import Lora
from eartune.errors import EartuneError
from eartune.recognizers import WhisperRecognizer
from eartune.recognizers.whisper.features import WindowLengths, log_mel
from tests.support import tiny

TEXTS = ["a", "b c d", "e f a b", "c d", "f"]
WAVEFORMS = [tiny.tones(text) for text in TEXTS]
ENGLISH = ["en"] * len(TEXTS)


@pytest.fixture
def whisper(tiny_model):
    return WhisperRecognizer(str(tiny_model), end_positions=0)


def stock_features(model_folder, waveforms):
    processor = WhisperProcessor.from_pretrained(model_folder)
    return processor(waveforms, sampling_rate=16_000, return_tensors="pt").input_features


def test_window_is_the_clip_and_tail_rounded_up_and_never_over_the_stock_one():
    window = WindowLengths(tail_seconds=0.5, bucket_seconds=1.0, max_samples=480_000)
    clip_samples = [0, 8_000, 8_001, 479_000]
    assert [window.samples(n) for n in clip_samples] == [16_000, 16_000, 32_000, 480_000]


def test_features_equal_the_stock_extractors(tiny_model):
    extractor = WhisperProcessor.from_pretrained(tiny_model).feature_extractor
    ours = log_mel(WAVEFORMS, extractor.n_samples, extractor, torch.device("cpu"))
    torch.testing.assert_close(ours, stock_features(tiny_model, WAVEFORMS), atol=1e-4, rtol=0)


@pytest.mark.parametrize("shape", [{}, {"mel_bins": 128}, {"multilingual": False}])
def test_full_window_decodes_what_generate_does(tmp_path, shape):
    folder = tiny.write_model(tmp_path, **shape)
    whisper = WhisperRecognizer(str(folder), window="full")
    options = {"language": "en", "task": "transcribe"} if shape.get("multilingual", True) else {}
    stock = whisper.model.generate(
        stock_features(folder, WAVEFORMS),
        max_new_tokens=12,
        force_unique_generate_call=True,
        **options,
    )
    # One letter a token, since a random model's bytes are seldom text.
    whisper.tokens.text = lambda ids: "".join(
        chr(0x4E00 + i) for i in ids if i < whisper.tokens.end
    )
    ours = whisper.transcribe(whisper.encode(WAVEFORMS, ENGLISH))
    for token_ids, transcript in zip(stock.tolist(), ours, strict=True):
        expected = whisper.tokens.text(token_ids)
        assert expected
        assert transcript.text.startswith(expected)


def test_loss_is_the_stock_models_with_one_end_token_a_row_and_no_padding(tiny_model):
    whisper = WhisperRecognizer(str(tiny_model), window="full")
    tokenizer = WhisperProcessor.from_pretrained(tiny_model).tokenizer
    prompt = tokenizer.convert_tokens_to_ids(
        ["<|startoftranscript|>", "<|de|>", "<|transcribe|>", "<|notimestamps|>"]
    )
    expected = 0.0
    for text, features in zip(TEXTS, stock_features(tiny_model, WAVEFORMS), strict=True):
        words = tokenizer.convert_tokens_to_ids([f"Ġ{word}" for word in text.split()])
        output = whisper.model(
            features[None],
            decoder_input_ids=torch.tensor([prompt + words]),
            labels=torch.tensor([[-100] * 3 + words + [tokenizer.eos_token_id]]),
        )
        expected += output.loss.item() * (len(words) + 1)

    loss = whisper.loss(whisper.encode(WAVEFORMS, ["de"] * len(TEXTS)), TEXTS)
    assert loss.tokens == sum(len(text.split()) + 1 for text in TEXTS)
    assert loss.total.item() == pytest.approx(expected, rel=1e-4)


def test_a_clips_result_does_not_depend_on_its_batch(whisper):
    languages = ["en", "de", "en", "de", "de"]
    together = whisper.encode(WAVEFORMS, languages)
    alone = [whisper.encode([w], [lang]) for w, lang in zip(WAVEFORMS, languages, strict=True)]
    assert len(together.groups) > 1
    assert whisper.transcribe(together) == [whisper.transcribe(one)[0] for one in alone]
    separate = sum(whisper.loss(one, [t]).total.item() for one, t in zip(alone, TEXTS, strict=True))
    assert whisper.loss(together, TEXTS).total.item() == pytest.approx(separate, rel=1e-5)


def test_the_cached_window_is_shorter_unless_the_full_one_is_asked_for(whisper):
    def positions(**options):
        return whisper.encode(WAVEFORMS[:1], ["en"], **options).groups[0].encoder_states.shape[1]

    assert (positions(), positions(full_window=True)) == (25, 50 * tiny.WINDOW_SECONDS)


def test_each_clips_language_reaches_its_prompt(whisper):
    prompts = whisper.encode(WAVEFORMS[:1] * 2, ["en", "de"]).prompts
    names = [whisper.tokens.tokenizer.convert_ids_to_tokens(prompt[1]) for prompt in prompts]
    assert names == ["<|en|>", "<|de|>"]


def test_a_loop_is_cut_by_its_characters_not_its_tokens(whisper, monkeypatch):
    monkeypatch.setattr("eartune.recognizers.base.CAP_BASE_CHARACTERS", 0)
    only = whisper.tokens.targets("a")[0]
    whisper.tokens.never_decoded = [i for i in range(whisper.model.config.vocab_size) if i != only]
    short, longer = whisper.transcribe(
        whisper.encode([np.zeros(3_200, "f"), np.zeros(6_400, "f")], ["en", "en"])
    )
    assert (short.text, short.runaway) == ("a a a a", True)  # over 6 characters in 0.2 s
    assert longer.text == "a a a a a a a"


def test_a_label_over_the_limit_adds_no_loss_instead_of_crashing(whisper):
    loss = whisper.loss(whisper.encode(WAVEFORMS[:2], ENGLISH[:2]), ["a " * tiny.MAX_TOKENS, "b"])
    assert loss.tokens == 2


def test_control_tokens_in_a_transcript_stay_text(whisper):
    assert whisper.tokens.targets("a <|endoftext|>").count(whisper.tokens.end) == 1


def test_half_precision_checkpoints_load_in_single_precision(tmp_path):
    whisper = WhisperRecognizer(str(tiny.write_model(tmp_path, dtype="float16")))
    assert {parameter.dtype for parameter in whisper.model.parameters()} == {torch.float32}


def test_gradients_are_equal_with_and_without_checkpointing(tiny_model):
    def gradients(checkpointing):
        torch.manual_seed(0)
        whisper = WhisperRecognizer(str(tiny_model), gradient_checkpointing=checkpointing)
        model = Lora(rank=2).attach(whisper).train()
        assert whisper.model.is_gradient_checkpointing == checkpointing
        whisper.loss(whisper.encode(WAVEFORMS, ENGLISH), TEXTS).total.backward()
        return {name: p.grad for name, p in model.named_parameters() if "lora_B" in name}

    plain = gradients(False)
    assert all(gradient.abs().sum() > 0 for gradient in plain.values())
    assert any(".encoder." in name for name in plain)
    torch.testing.assert_close(gradients(True), plain)


def test_languages_are_taken_as_codes_locales_or_names(whisper):
    assert [whisper.resolve_language(name) for name in ("de", "de-CH", "German")] == ["de"] * 3
    with pytest.raises(EartuneError, match=r"Borrow the token of a related language.*de, en"):
        whisper.resolve_language("kok")


def test_an_english_only_checkpoint_takes_no_language_token_and_no_other_language(tmp_path):
    whisper = WhisperRecognizer(str(tiny.write_model(tmp_path, multilingual=False)))
    assert len(whisper.tokens.prompt("en")) == 2
    with pytest.raises(EartuneError, match="English-only"):
        whisper.resolve_language("de")


def test_language_detection_agrees_with_the_stock_model(whisper, tiny_model):
    (token_id,) = whisper.model.detect_language(stock_features(tiny_model, WAVEFORMS[:1])).tolist()
    assert whisper.tokens.languages[whisper.detect_language(WAVEFORMS[:1])] == token_id


def test_a_folder_without_a_model_is_refused(tmp_path):
    with pytest.raises(EartuneError, match="can't be loaded as Whisper"):
        WhisperRecognizer(str(tmp_path))
