import random

import pytest

from eartune.scoring import NORMALIZER_NAMES, make_normalizer
from eartune.scoring.drift import Heard, describe_drift, measure_drift
from eartune.scoring.restyling import restyled

CASES = {
    "all heard": ("en", "yes i met john in paris", "Yes, I met John in Paris.", None),
    "inner capitals": ("en", "iphone and mcdonald on tv", "iPhone and McDonald on TV.", None),
    "two sentences": ("en", "it's late go home", "It's late. Go home!", None),
    "misheard": (
        "en",
        "well he sat on the mat",
        "Bell, he sat on the Matt.",
        "Well he sat on the mat.",
    ),
    "unheard at the edges": ("en", "so the cat sat down", "The cat sat.", "So the cat sat down."),
    "heard but not said": ("en", "the cat sat", "Oh. The cat sat there.", "The cat sat."),
    "not understood": ("en", "one two three four", "Won, too, free, for.", "one two three four"),
    "no full stop": ("en", "we speak out", "We speak out", "We speak out."),
    "a fragment": ("en", "and then we", "and then, we", None),
    "nothing heard": ("en", "one two", "", "one two"),
    "no label": ("en", "", "Thank you.", ""),
    "tags": ("en", "hello there", "[Music] Hello there.", "Hello there."),
    "shouted": ("en", "stop that now", "STOP THAT NOW!", "Stop that now!"),
    "numbers": (
        "en",
        "it costs three fifty now",
        "It costs $3.50 now.",
        "It costs three fifty now.",
    ),
    "hyphens": ("en", "a well known co-op", "A well-known co op.", "A well known co-op."),
    "quotes": ("en", "he said no", 'He said, "No."', "He said, No."),
    "german": ("de", "die strasse ist groß", "Die Straße ist groß.", "Die Strasse ist groß."),
    "spanish": ("es", "dónde está maría", "¿Dónde está María?", None),
    "french": ("fr", "tu viens à l'école", "Tu viens à l'école ?", None),
    "turkish": ("tr", "iyi günler ışık", "İyi günler, Işık.", None),
    "russian": ("ru", "привет как дела", "Привет, как дела?", None),
    "chinese": ("zh", "你好 我们 走吧", "你好，我们走吧。", "你好， 我们 走吧。"),
    "hindi": ("hi", "आज मौसम अच्छा है", "आज मौसम अच्छा है।", None),
    "arabic": ("ar", "أين المحطة", "أين المحطة؟", None),
    "another script": ("ml", "കേരളം നാട്", "Keralam, Nadu.", "കേരളം നാട്"),
}


@pytest.mark.parametrize(("language", "label", "heard", "expected"), CASES.values(), ids=CASES)
def test_a_label_takes_the_style_and_keeps_its_words(language, label, heard, expected):
    expected = heard if expected is None else expected
    assert restyled(label, heard, make_normalizer(), language) == expected


@pytest.mark.parametrize("name", NORMALIZER_NAMES)
def test_no_normaliser_sees_a_change(name):
    draw, normalizer, changed = random.Random(0), make_normalizer(name), 0
    words = [
        "it's",
        "one",
        "twenty",
        "i",
        "mr",
        "st",
        "ß",
        "İs",
        "3",
        "你",
        "น้ำ",
        "a-b",
        "o’",
        "ǆa",
    ]
    for _ in range(300):
        language, said = draw.choice(["en", "tr", "zh"]), draw.choices(words, k=draw.randint(1, 6))
        styles = [
            str,
            str.title,
            str.upper,
            "{},".format,
            "{}.".format,
            "¿{}?".format,
            "x{}".format,
        ]
        heard = " ".join(draw.choice(styles)(word) for word in said if draw.random() < 0.9)
        label = " ".join(said)
        styled = restyled(label, heard, normalizer, language)
        normalize = normalizer.suited_to(language, label)
        assert normalize(styled) == normalize(label)
        changed += styled != label
    assert changed == 0 if name == "none" else changed > 100


def test_drift_counts_characters_by_language_and_marks_apart():
    before = [
        Heard("Yes, abcdef.", "en", False),
        Heard("Abcde?", "de", False),
        Heard("a a", "en", True),
    ]
    after = [
        Heard("yes abcdeX", "en", False),
        Heard("x" * 99, "de", True),
        Heard("b.", "en", False),
    ]
    drift = measure_drift(before, after)
    assert drift == {
        "clips": 2,
        "cer": {"all": 6 / 15, "english": 1 / 10, "other": 1},
        "marks_before": 3,
        "marks_after": 0,
    }
    assert describe_drift(drift | {"source": "builtin"}) == (
        "10.0% of the base model's characters changed in English and 100.0% in other languages, "
        "and its 3 punctuation marks became 0, on 2 synthetic clips that were not replayed"
    )
    assert measure_drift([Heard("", "en", False)], [Heard("a", "en", False)]) is None
