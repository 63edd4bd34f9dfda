"""The page, in a real browser."""

import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import sync_playwright

from eartune.commands.cli import main

CHROMIUM = shutil.which("chromium") or shutil.which("google-chrome")
pytestmark = [pytest.mark.slow, pytest.mark.skipif(not CHROMIUM, reason="needs Chromium on PATH")]

MARKUP = "</script><img/src=x/onerror=document.title=1><a href='x'>link</a>"


@contextmanager
def opened(sweep):
    file = sweep.with_suffix(".html")
    assert main(["compare", str(sweep), "--html", str(file)]) == 0
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=CHROMIUM).new_page(offline=True)
        page.goto(file.as_uri())
        yield page


def test_the_page_draws_everything_offline_and_keeps_users_text_as_text(write_run, tmp_path):
    for patience in (2, 4):
        for decay in ("-0.1", MARKUP):
            write_run(
                f"{patience}{len(decay)}",
                wrong=10 + patience,
                seconds=200 * patience - len(decay),  # so that the markup wins
                config={
                    "stop": {"patience": patience, "decay": decay},
                    "data": {"drop_tags": False},
                },
                normalizer="none",
                heard=f"a b {MARKUP}",
                speaker=MARKUP,
            )
    file = tmp_path / "report.html"
    assert main(["compare", str(tmp_path / "sweep"), "--html", str(file), "--with-clips"]) == 0

    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=CHROMIUM).new_page(offline=True)
        complaints, requests = [], []
        page.on("pageerror", lambda error: complaints.append(error))
        page.on("console", lambda line: line.type == "error" and complaints.append(line.text))
        page.on("request", lambda request: requests.append(request.url))
        page.goto(file.as_uri())
        page.wait_for_function("document.querySelector('audio').duration > 0.8")

        assert page.locator("#ranking tr").count() == 1 + 4 + 1  # and the base model
        assert page.locator("#curves .scatterlayer .js-line").count() == 2  # the trainings
        assert page.locator("#curves .textpoint").count() == 4  # the stops
        assert page.locator("#heat_map .heatmap-label").count() == 4
        assert page.locator("#cost .scatterlayer .point").count() == 4
        assert page.locator("#speakers .bars .point").count() == 2 * 4
        assert page.locator("audio").count() == 10
        assert page.locator(".clip del").first.inner_text() == "c"
        for place in ("#ranking", "#verdict", "#heat_map", "#word_confusions", ".clip >> nth=0"):
            assert "</script><img" in page.locator(place).text_content()
        assert "decay=</script><im…t.title=1><a" in page.locator("#curves .legend").text_content()
        assert "</scri…k</a>0" in page.locator("#speakers").text_content()
        assert page.locator("img, a[href='x'], svg a").count() == 0
        with page.expect_download() as saving:
            page.locator("button[data-figure=curves]").click()
        assert saving.value.suggested_filename == "curves.svg"
        assert "optimiser step" in saving.value.path().read_text()
        assert page.title() == "sweep · eartune"
        assert complaints == []
        assert [url for url in requests if not url.startswith(("data:", "blob:"))] == [
            file.as_uri()
        ]


def test_speakers_who_have_numbers_are_named_under_their_own_bars(write_run, tmp_path):
    write_run("only", wrong=10)
    with opened(tmp_path / "sweep") as page:
        ticks = page.locator("#speakers .xtick text")
        ticks.first.wait_for()
        assert ticks.all_text_contents() == ["1", "2", "3", "4"]
        bars = page.locator("#speakers .bars").last.locator(".point").all()
        for tick, bar in zip(ticks.all(), bars, strict=True):
            box = tick.bounding_box()
            assert box["x"] + box["width"] / 2 == pytest.approx(bar.bounding_box()["x"], abs=3)


def test_stops_that_lie_close_together_share_one_label(write_run, tmp_path):
    for wrong in (10, 11, 12, 30):
        write_run(f"wrong{wrong}", wrong=wrong, config={"rate": wrong})
    write_run("later", wrong=13, seconds=90, config={"rate": 13})
    with opened(tmp_path / "sweep") as page:
        labels = page.locator("#curves .textpoint")
        labels.first.wait_for()
        assert sorted(labels.all_text_contents()) == ["1,2,3", "4", "5"]


def test_an_axis_has_no_two_ticks_alike_when_the_runs_hardly_differ(write_run, tmp_path):
    for wrong in (10, 11):  # of 600 words
        words = {"said": "a b c " * 5, "heard": "a b c " * 4 + "a b x"}
        write_run(f"wrong{wrong}", wrong=wrong, config={"rate": wrong}, **words)
    with opened(tmp_path / "sweep") as page:
        ticks = page.locator("#cost .ytick text")
        ticks.first.wait_for()
        assert len(set(ticks.all_text_contents())) == ticks.count() > 2
