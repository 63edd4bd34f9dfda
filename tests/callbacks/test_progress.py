import io
import signal

import pytest
from lightning.pytorch import Callback
from rich.console import Console

from eartune.callbacks import EarlyStoppingOnWER, TerminalProgress
from eartune.callbacks.progress_view import CorpusRow, ProgressView, Task
from tests.support.runs import PROJECT
from tests.support.scripted import Scripted, fit

HIDE_CURSOR, SHOW_CURSOR = "\x1b[?25l", "\x1b[?25h"


def test_in_a_log_it_prints_plain_lines_for_any_module(capsys):
    callbacks = TerminalProgress(log_spacing_seconds=0), EarlyStoppingOnWER(5)
    fit(Scripted([0.5, 0.25]), *callbacks, max_epochs=2, enable_progress_bar=True)
    shown = capsys.readouterr().out
    for part in (
        "2 of 2 parameters",
        "step 7/8 | loss",
        "patience 0/5",
        "epoch 2, step 8: WER 25.0%",
    ):
        assert part in shown
    assert "\x1b" not in shown
    assert "\r" not in shown


def test_in_a_log_progress_lines_are_spaced_out_but_each_validation_has_one(capsys):
    fit(Scripted(), TerminalProgress(), max_epochs=3, enable_progress_bar=True)
    assert len(capsys.readouterr().out.splitlines()) == 1 + 3


def test_long_scoring_shows_progress(train, capsys):
    display = (
        "+callbacks.display={_target_:eartune.callbacks.TerminalProgress,log_spacing_seconds:0}"
    )
    train(display, "data.eval_batch_size=1", "scoring.monitor=cer")
    shown = capsys.readouterr().out
    assert shown.count("scoring 3/5 batches") == 3
    assert "validating 6/7 batches" in shown


@pytest.mark.parametrize("error", [KeyboardInterrupt, ZeroDivisionError])
def test_the_cursor_comes_back_after_ctrl_c_or_a_crash(monkeypatch, error):
    terminal = io.StringIO()
    terminal.isatty = lambda: True
    monkeypatch.setattr("sys.stdout", terminal)
    monkeypatch.setenv("TERM", "xterm")

    class Crash(Callback):
        def on_train_batch_end(self, *_):
            raise error

    handler = signal.getsignal(signal.SIGINT)
    with pytest.raises((SystemExit, ZeroDivisionError)):
        fit(Scripted(), TerminalProgress(), Crash(), max_epochs=1, enable_progress_bar=True)
    signal.signal(signal.SIGINT, handler)  # Lightning leaves it ignored
    shown = terminal.getvalue()
    assert 0 <= shown.index(HIDE_CURSOR) < shown.rindex(SHOW_CURSOR)


@pytest.mark.parametrize("columns", [40, 200])
def test_the_view_fits_and_shows_names_as_text(columns):
    view = ProgressView(Task("epoch 3/15, step", 57, 285), None, 0.5, 5e-4, 30, 3700, "1/5")
    view.corpora["[red]x\x1b[2J"] = CorpusRow("3", "19/19", 0.5, "WER 4.4%")
    console = Console(width=columns, color_system=None)
    with console.capture() as captured:
        console.print(view.render(columns))
    shown = captured.get().replace("\xa0", " ")
    assert max(map(len, shown.splitlines())) <= columns
    for part in ("57/285", "lr 5.0e-04", "30 audio s/s", "1:01:40 left", "WER 4.4%", "[red]x"):
        assert part in shown
    assert "\x1b" not in shown


@pytest.mark.slow
def test_in_a_notebook_it_updates_one_output_in_place():
    import nbformat
    from nbclient import NotebookClient

    code = """
from eartune.callbacks import TerminalProgress
from tests.support.scripted import Scripted, fit
_ = fit(Scripted(), TerminalProgress(), max_epochs=3, enable_progress_bar=True)
"""
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(code)])
    NotebookClient(notebook, resources={"metadata": {"path": str(PROJECT)}}).execute()
    (display,) = (out for out in notebook.cells[0].outputs if out.output_type == "display_data")
    assert "epoch 3/3" in display.data["text/html"]
