import re
import runpy
import shlex
import shutil

import pytest

from eartune.commands.cli import main
from eartune.corpora import prepare_evaluation
from eartune.demo import DEMO_CORPUS
from scripts.benchmark.joined import write_joined
from tests.support import tiny
from tests.support.runs import PROJECT

DOCS = sorted((PROJECT / "docs").rglob("*.md"))
PAGES = [PROJECT / "README.md", PROJECT / "CHANGELOG.md", PROJECT / "CONTRIBUTING.md", *DOCS]


BRIEF_TRAINING = ["trainer.max_steps=1", "replay.max_clips=2", "scoring.drift_clips=1"]


@pytest.fixture
def run_commands(tmp_path, monkeypatch):
    """Runs a page's commands in `tmp_path`, on the real model, and counts them."""
    monkeypatch.undo()  # so that `check` has its real model too
    monkeypatch.chdir(tmp_path)
    shutil.copy(PROJECT / "train.py", tmp_path)

    def run(page):
        lines = page.read_text().splitlines()
        commands = [line for line in lines if line.startswith(("python train.py", "eartune "))]
        for line in commands:
            program, *arguments = shlex.split(line, comments=True)
            if program == "eartune":
                assert main(arguments) == 0, line
                continue
            monkeypatch.setattr("sys.argv", [*arguments, *BRIEF_TRAINING])
            with pytest.raises(SystemExit, match=r"^0$"):
                runpy.run_path("train.py", run_name="__main__")
        return len(commands)

    return run


@pytest.mark.slow
def test_the_guide_leads_from_recordings_to_a_model(run_commands, corpora, tmp_path):
    clips = sorted(
        prepare_evaluation(corpora / "librispeech" / "27").utterances, key=lambda c: c.duration
    )
    write_joined(clips[:3], tmp_path / "recordings" / "interview.flac")
    write_joined(clips[3:4], tmp_path / "untyped" / "later.flac")
    assert run_commands(PROJECT / "docs" / "guide.md") >= 6
    aligned = [clip.text for clip in prepare_evaluation(tmp_path / "clips").utterances]
    assert aligned == [clip.text for clip in clips[:3]]


@pytest.mark.slow
def test_its_commands_run(run_commands, tmp_path):
    """On a few of the demo's clips."""
    for split in ("train", "val", "test"):
        clips = tiny.read_manifest(DEMO_CORPUS / f"{split}.jsonl")[:2]
        for clip in clips:
            clip["audio_filepath"] = str(DEMO_CORPUS / clip["audio_filepath"])
        (tmp_path / "my_corpus").mkdir(exist_ok=True)
        tiny.write_manifest(tmp_path / "my_corpus" / f"{split}.jsonl", clips)
    shutil.copy(clips[0]["audio_filepath"], tmp_path / "interview.m4a")
    assert run_commands(PROJECT / "README.md") >= 6
    assert (tmp_path / "report.html").exists()


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)", without_code_blocks(page), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


def without_code_blocks(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(PROJECT)))
def test_every_link_leads_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", without_code_blocks(page)):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors_of(target), f"{path}#{anchor}"


def test_every_page_that_the_code_cites_exists():
    files = [*(PROJECT / "src").rglob("*"), *(PROJECT / "configs").rglob("*")]
    citations = [
        (file, PROJECT / path, anchor)
        for file in files
        if file.suffix in (".py", ".yaml", ".jinja", ".md")
        for path, anchor in re.findall(r"(docs/[\w/-]+\.md)#?([\w-]*)", file.read_text())
    ]
    assert citations
    for file, page, anchor in citations:
        assert page.exists(), f"{file} cites {page}"
        assert not anchor or anchor in anchors_of(page), f"{file} cites {page}#{anchor}"


def test_the_readme_lists_every_page():
    readme = (PROJECT / "README.md").read_text()
    assert not [page for page in DOCS if f"({page.relative_to(PROJECT)})" not in readme]
