"""`--lm` and `--terms` in each family's decoding, and how the weight is chosen."""

import json
from itertools import product

import pytest
import torch

import eartune as library
from eartune.corpora import prepare_evaluation
from eartune.inference import fusion
from eartune.language_model.reading import LanguageFile
from eartune.recognizers import CtcRecognizer, WhisperRecognizer, preference
from eartune.recognizers.base import BaseListener
from eartune.recognizers.ctc.beam_search import best_path
from eartune.recognizers.preference import TextPreference, TokenBias
from eartune.recognizers.transducer.decoding import decode_greedily
from eartune.recognizers.transducer.loss import Joint
from scripts.benchmark.joined import write_joined
from tests.support import tiny, tiny_families


@pytest.fixture
def text(tmp_path):
    (tmp_path / "domain.txt").write_text("e f e f e f\n" * 50 + "a b c d\n")
    return tmp_path / "domain.txt"


@pytest.mark.parametrize(
    ("heard", "has_ended", "counted"),
    [
        ("to New Y", False, "New Y"),
        ("to New Y", True, ""),
        ("New Year", False, ""),
        ("New Yorker", False, ""),
        ("(New York) C++.", True, "New YorkC++"),
        ("reNew York", True, "York"),
        ("我去北京了", True, "北京"),
    ],
)
def test_a_term_counts_as_far_as_it_has_got_and_only_as_whole_words(heard, has_ended, counted):
    terms = TextPreference(["New York", "York", "C++", "北京"], term_bonus=0.5)
    expected = 0.5 * len(counted.encode())
    assert terms.score(heard, has_ended=has_ended) == pytest.approx(expected)


def test_a_token_gains_what_its_text_gains():
    pieces = ["", " ab", "c", " x"]
    bias = TokenBias(TextPreference(["abc"], 1), lambda ids: "".join(pieces[i] for i in ids), end=0)
    gains = bias(torch.tensor([[3], [1]]), torch.zeros(2, 4))
    torch.testing.assert_close(gains, torch.tensor([[0.0, 2, 0, 0], [-2, 0, 1, -2]]))


def test_each_byte_of_a_term_gains_where_tokens_are_parts_of_characters(tiny_model, text):
    tokens = WhisperRecognizer(str(tiny_model)).tokens
    terms = TextPreference(["北京"], 1)
    both = terms.with_language_model(LanguageFile(text).model_without()[0], 1e-6)
    token_ids = tokens.spoken("去北京")
    assert len(token_ids) == 9
    scores = [both.score(tokens.text_so_far(token_ids[:count])) for count in range(3, 10)]
    assert scores == pytest.approx(range(7), abs=0.01)
    assert terms.score(tokens.text_so_far(tokens.spoken("去北海")[:7])) == 0


def test_a_long_term_that_was_only_begun_costs_no_later_words():
    words = ["Министерство", "иностранных", "языков", "не", "существует", "дел"]
    said, blank = range(5), len(words)

    def network(frames, states):
        """The next word leads a blank by 5 nats, and the others by 9."""
        logits = torch.full((1, blank + 2), -9.0)
        logits[0, blank], logits[0, said[int(states)] if states < 5 else blank] = -5, 0
        return logits

    def predict(token_ids, memory):
        count = memory[0] + 1 if memory else torch.zeros(1, 1, 1)
        return count.clone(), (count,)

    terms = TextPreference(["Министерство иностранных дел"], BaseListener.term_bonus)
    bias = TokenBias(terms, lambda ids: " ".join(words[i] for i in ids if i != blank), end=None)
    joint = Joint(network, blank, durations=[1])
    (emitted,) = decode_greedily(joint, predict, [torch.zeros(8, 1)], lambda *_: False, bias)
    assert [each.token_id for each in emitted] == list(said)


def test_the_beam_search_finds_the_best_of_all_paths(tiny_ctc_model, text):
    vocabulary = CtcRecognizer(str(tiny_ctc_model)).vocabulary
    liked = TextPreference().with_language_model(LanguageFile(text).model_without()[0], 0.5)
    tokens = [vocabulary.blank, *vocabulary.targets("e f")]
    logits = torch.full((6, vocabulary.size), -50.0)
    logits[:, tokens] = torch.randn(6, 4, generator=torch.Generator().manual_seed(0))

    def total(path):
        written = "".join(map(vocabulary.text_of, vocabulary.collapse(path)))
        return float(logits[range(6), list(path)].sum()) + liked.score(written, has_ended=True)

    found = best_path(logits, vocabulary, liked, beams=200)
    assert total(found) == pytest.approx(max(map(total, product(tokens, repeat=6))))
    assert found != best_path(logits, vocabulary, None, 200) == logits.argmax(dim=-1).tolist()


@pytest.mark.parametrize(("margin", "expected"), [(1.0, "FACE"), (12.0, "FADE")])
def test_a_ctc_model_takes_a_term_only_if_the_audio_allows(tiny_ctc_model, margin, expected):
    ctc = CtcRecognizer(str(tiny_ctc_model))
    frames, (c,) = ctc.vocabulary.targets("fade"), ctc.vocabulary.targets("c")
    logits = 20 * torch.nn.functional.one_hot(torch.tensor(frames), ctc.vocabulary.size).float()
    logits[2, c] = 20 - margin
    ctc.favour(["Face"])
    assert ctc.transcribe([logits])[0].text == expected


@pytest.mark.parametrize(
    ("family", "beams"),
    [("whisper", 1), ("whisper", 2), ("moonshine", 1), ("parakeet_ctc", 1), ("parakeet_tdt", 1)],
)
def test_terms_and_text_reach_each_familys_decoding(
    family, beams, tiny_corpus, text, tmp_path, monkeypatch
):
    model = {"whisper": tiny.write_model, **tiny_families.WRITERS}[family](tmp_path / "model")
    monkeypatch.setattr(
        "eartune.recognizers.base.BaseListener.term_bonus", 50
    )  # enough for a random model
    monkeypatch.setattr(preference, "CANDIDATE_TOKENS", 500)

    def count(**options):
        score = library.evaluate(model, tiny_corpus / "test.jsonl", beams=beams, **options)
        return sum(clip.hypothesis.count("e f") for clip in score.predictions)

    assert count(terms=["e f"]) > count() < count(lm=text, lm_weight=10)


def test_the_weight_is_chosen_on_validation_clips_with_text_that_lacks_them(
    eartune, train, trained_model, tiny_corpus, text, monkeypatch
):
    run = train(f"model.name={trained_model}", "trainer.max_steps=1")
    val, test = (tiny.read_manifest(tiny_corpus / f"{name}.jsonl") for name in ("val", "test"))
    val_text, test_text = (max((c["text"] for c in clips), key=len) for clips in (val, test))
    text.write_text(f"{text.read_text()}{val_text}\n{test_text}\n")
    seen = []

    def choose(listener, terms, model, clips, progress):
        seen.append(([clip.id for clip in clips.utterances], model.ngrams))
        return best_weight(listener, terms, model, clips, progress)

    best_weight = fusion._best_weight
    monkeypatch.setattr(fusion, "_best_weight", choose)
    printed = eartune("evaluate", run.path, tiny_corpus, "--lm", text, "--json")
    ((ids, ngrams),), score = seen, json.loads(printed.out)
    assert sorted(ids) == [f"val{index}" for index in range(7)]
    assert not any(ngrams.lists(own.split()[:3]) for own in (val_text, test_text))
    weight = score["lm"]["weight"]
    assert score["lm"] == {"weight": weight, "validation_clips": 7, "sentences_left_out": 1}
    assert f"weight is {weight:g}: on 7 validation clips" in printed.err
    assert "holds text of 1 of the 5 clips" in printed.err
    assert library.evaluate(run.path, tiny_corpus, lm=text, lm_weight=weight).wer == score["wer"]

    heard = eartune("transcribe", run.path, tiny_corpus / "test0.wav", "--lm", text, "--no-vad")
    assert "on 7 validation clips" in heard.err
    on_val = eartune("evaluate", run.path, tiny_corpus, "--lm", text, "--split", "val", "--json")
    assert json.loads(on_val.out)["lm"]["validation_clips"] == 0
    assert "the usual" in on_val.err


def test_a_text_of_only_the_validation_clips_gets_the_usual_weight(
    trained_model, tiny_corpus, text
):
    clips = tiny.read_manifest(tiny_corpus / "val.jsonl")
    text.write_text(max((clip["text"] for clip in clips), key=len))
    chosen = library.evaluate(trained_model, tiny_corpus, lm=text).figures["lm"]
    assert (chosen["weight"], chosen["validation_clips"]) == (BaseListener.usual_lm_weight, 0)


def test_an_arpa_file_that_cannot_be_checked_is_pointed_out_once(
    eartune, trained_model, tiny_corpus, text
):
    text.write_text("\\data\\\nngram 1=2\n\n\\1-grams:\n-0.3 a\n-0.3 </s>\n\n\\end\\\n")
    said = eartune("evaluate", trained_model, tiny_corpus, "--lm", text).err
    assert said.count("too short to tell") == 1


@pytest.mark.parametrize("flag", ["--lm", "--terms"])
def test_no_output_replaces_the_text(eartune, tiny_model, tiny_corpus, tmp_path, flag):
    (text := tmp_path / "test0.txt").write_text("a b")
    options = flag, text, "--overwrite"
    eartune("evaluate", tiny_model, tiny_corpus, *options, "--predictions", text, exit_code=2)
    audio = tiny_corpus / "test0.wav"
    eartune("transcribe", tiny_model, audio, *options, "--output-dir", tmp_path, exit_code=2)
    assert text.read_text() == "a b"


def test_a_misleading_text_gets_no_weight_from_the_corpuss_validation_clips(
    trained_model, tiny_corpus, text, monkeypatch
):
    monkeypatch.setattr(fusion, "WEIGHTS", (0.0, 10.0))
    score = library.evaluate(trained_model, tiny_corpus, lm=text)
    assert (score.figures["lm"]["weight"], score.figures["lm"]["validation_clips"]) == (0, 7)
    assert score.predictions == library.evaluate(trained_model, tiny_corpus).predictions


@pytest.mark.parametrize(
    ("flags", "message"),
    [(["--lm", "nowhere.txt"], "is no file"), (["--lm-weight", "1"], "needs --lm")],
)
def test_a_slip_is_refused(eartune, tiny_model, tiny_corpus, flags, message):
    assert message in eartune("evaluate", tiny_model, tiny_corpus, *flags, exit_code=2).err


@pytest.mark.slow
def test_a_ct2_export_takes_many_terms_on_long_audio(eartune, corpora, tmp_path):
    clips = prepare_evaluation(corpora / "librispeech" / "27").utterances[:4]
    assert write_joined(clips, tmp_path / "long.wav")[-1].end > 31
    (tmp_path / "terms.txt").write_text("\n".join(f"Fort {n} Harbour" for n in range(80)))
    audio = [clip.audio for clip in clips[:1]]
    library.export("openai/whisper-tiny", tmp_path / "ct2", format="ct2", check_audio=audio)
    arguments = "transcribe", tmp_path / "ct2", tmp_path / "long.wav", "--language", "en"
    printed = eartune(*arguments, "--terms", tmp_path / "terms.txt", "--words")
    assert "of the 80 terms" in printed.err
    assert json.loads(printed.out)["segments"][-1]["words"][-1]["end"] > 30
    assert "can't use --lm" in eartune(*arguments, "--lm", tmp_path / "terms.txt", exit_code=2).err
