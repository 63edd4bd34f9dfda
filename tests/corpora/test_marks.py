import pytest

from eartune.corpora.labels import example_labels
from eartune.corpora.preparation import check_corpus
from eartune.recognizers.whisper_languages import language_code


@pytest.mark.parametrize(
    ("written", "label"),
    [
        ("{COUGH} we 're <sil> at(2) ida 's {UM} (deck-0.00-1.00-S1)", "we're at ida's"),
        ("i do n't", "i don't"),
        ("<s> go on </s>", "go on"),
        ("sil go sp on sil", "go on"),
        ("Go <COMMA> then", "Go, then"),
        ("kom 's avonds in 't huis", None),
        ("sil onu", None),
        ("See part a(2), on (COVID-19)", None),
        ("it took 1:02:03", None),
    ],
)
def test_a_corpuss_own_marks_are_no_part_of_a_label(make, read, written, label):
    make.audio("deck.wav", 3)
    corpus = check_corpus(make.jsonl("m.jsonl", [{"audio": "deck.wav", "text": written}]))
    assert [text for _, text in example_labels(corpus, None, False)] == [label or written]
    assert read(literal_text=True).utterances[0].text == written


def test_standard_codes_reach_whispers():
    codes = {"nb-NO": "no", "nob": "no", "nn": "nn", "fil": "tl", "jv": "jw", "cmn_Hans": "zh"}
    codes |= {"deu": "de", "ger": "de", "iw": "he", "arb": "ar", "English (US)": "en", "qug": "qug"}
    assert {name: language_code(name) for name in codes} == codes
