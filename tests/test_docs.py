"""The manual's examples run, its commands parse, and its links lead somewhere."""

import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
import tifffile

from mitoshot.cli import app
from tests.helpers import cli

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.S | re.M)


def commands(page, language="sh"):
    lines = "".join(blocks(page, language)).replace("\\\n", " ").splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("mitoshot ")]


@pytest.fixture
def own_data(sample, sample_files, tmp_path, monkeypatch):
    """The files that the examples speak of."""
    from mitoshot.models.finetune import hyperparameters
    from tests.helpers import accept_untrained_models

    monkeypatch.setitem(hyperparameters.ROUNDS, "normal", (60,))
    monkeypatch.setitem(hyperparameters.WARM_START_ROUNDS, "normal", (12,))
    accept_untrained_models(monkeypatch.setitem)
    monkeypatch.chdir(tmp_path)
    for name, source in {"stack": "slices", "labels": "labels", "truth": "truth"}.items():
        shutil.copytree(sample_files / source, name)
    for name, masks in {"cells": sample.cells, "nucleus": sample.nucleus}.items():
        Path(name).mkdir()
        for z in (0, 11):
            tifffile.imwrite(f"{name}/slice{z}.tif", masks[z].astype(np.uint8))
    truth = sample.mitochondria > 0
    for name, data in {
        "stack": sample.image,
        "truth": truth,
        "first": truth[0],
        "last": truth[-1],
    }.items():
        tifffile.imwrite(f"{name}.tif", data)


@pytest.mark.parametrize("name", ["tutorial", "commands"])
def test_shell_examples_run(own_data, capsys, name):
    found = commands(ROOT / "docs" / f"{name}.md")
    assert found
    for arguments in found:
        status, out, err = cli(capsys, *arguments)
        assert status == 0, (arguments, err)
        assert out


def test_python_examples_run(own_data):
    names = {}
    for block in blocks(ROOT / "docs" / "python.md", "python"):
        exec(block, names)
    assert names["found"].mask.any()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_parse_and_links_lead_somewhere(page):
    for arguments in commands(page, "(?:sh|text)"):
        assert app.parse_args(arguments, exit_on_error=False)[0].__name__ == arguments[0]
    for target, anchor in re.findall(r"\]\((?!https:)([^)#]+)#?([^)]*)\)", page.read_text("utf-8")):
        assert (page.parent / target).exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", (page.parent / target).read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-").lower() for h in headings]
