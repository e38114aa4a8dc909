"""The layout of --help."""

import re
from dataclasses import fields

import pytest

from mitoshot import PaperSettings, Training
from mitoshot.cli import app
from tests.helpers import cli

PAPER_OPTIONS = [f"--paper.{field.name.replace('_', '-')}" for field in fields(PaperSettings)]


def parse_panels(help_text):
    """The options of each panel by its title, in the order in which they are printed."""
    _, *parts = re.split(r"^[╭┌+][─-] (.+?) [─-]+[╮┐+]$", help_text, flags=re.M)
    return {
        title: re.findall(r"^[│|][ *]{1,4}(--[\w.-]+)", body, re.M)
        for title, body in zip(parts[::2], parts[1::2], strict=True)
    }


@pytest.mark.parametrize("command", ["demo", "run", "study", "train"])
def test_paper_options_are_alone_in_last_panel(capsys, monkeypatch, command):
    monkeypatch.setenv("COLUMNS", "120")
    status, stdout, _ = cli(capsys, command, "--help")
    assert status == 0
    panels = parse_panels(stdout)
    title, options = panels.popitem()
    assert "--method paper" in title
    assert options == PAPER_OPTIONS
    assert not set(PAPER_OPTIONS) & set().union(*panels.values())
    assert {"--method", "--effort"} <= set(panels["Training"])
    assert "--output" in panels["Parameters"]


def test_paper_options_reach_training_options():
    _, bound, _ = app.parse_args("demo --method paper --paper.patch-size 64", exit_on_error=False)
    assert bound.kwargs["training"] == Training(method="paper", paper=PaperSettings(patch_size=64))
