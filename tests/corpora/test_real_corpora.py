import pytest

from eartune.corpora import check_corpus
from eartune.recognizers.families import read_model_limits


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    ("folder", "layout", "sizes"),
    [
        slow("speechocean762", "kaldi", [800, 160, 300]),
        slow("an4", "jsonl", [308, 61, 50]),
        slow("librispeech", "sidecar", [60]),
        slow("malayalam", "common_voice", [92, 16, 16]),
        ("layouts/librispeech", "librispeech", [4]),
        ("layouts/ljspeech", "ljspeech", [3]),
        ("layouts/audiofolder", "csv", [5, 5]),
        ("layouts/kaldi_segments", "kaldi", [4]),
        ("layouts/lhotse", "lhotse", [2]),
    ],
)
def test_a_real_corpus_is_read_whole_with_no_option(corpora, folder, layout, sizes):
    splits = check_corpus(corpora / folder).splits
    assert [(s.layout, len(s.utterances)) for s in splits] == [(layout, size) for size in sizes]
    assert all(problem.usable for split in splits for problem in split.problems)


def test_browser_recordings_are_read_but_for_the_empty_one(corpora):
    split = check_corpus(corpora / "layouts/browser_recordings").train
    assert [clip.id for clip in split.utterances] == [f"clip{number}" for number in range(1, 6)]
    (problem,) = split.problems
    assert problem.problem.endswith("clip6.webm: the file is empty")


@pytest.mark.slow
def test_whispers_limits_count_tokens_as_its_tokenizer_does():
    from transformers import WhisperTokenizer

    limits = read_model_limits("openai/whisper-tiny")
    tokenizer = WhisperTokenizer.from_pretrained("openai/whisper-tiny")
    tokenizer.set_prefix_tokens(language="ml", task="transcribe")
    text = "കുറച്ചു ജനത്തിരക്കും ഉണ്ടായി."
    assert (limits.max_seconds, limits.max_tokens) == (30, 448)
    assert limits.count_tokens(text) == len(tokenizer.encode(f" {text}"))
