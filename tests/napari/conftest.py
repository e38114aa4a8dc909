import os
from pathlib import Path

import pytest
import tifffile

from mitoshot.cli.view import has_display
from mitoshot.samples.synthetic import generate


@pytest.fixture(scope="session")
def stack():
    return generate((8, 320, 320))


@pytest.fixture
def images(stack, tmp_path):
    tifffile.imwrite(tmp_path / "stack.tif", stack.image)
    return tmp_path / "stack.tif"


@pytest.fixture(scope="session")
def requires_display():
    pytest.importorskip("napari", reason="napari is not installed: install mitoshot[napari]")
    if not has_display():
        pytest.skip("there is no display: run the tests under xvfb-run")


@pytest.fixture(scope="module")
def window(requires_display):
    """One real napari window per module, because each takes seconds to create."""
    from tests.napari.driver import WindowDriver

    driver = WindowDriver.create_window()
    yield driver
    driver.viewer.close()


@pytest.fixture
def driver(window):
    yield window
    window.panel.close_images()


@pytest.fixture
def patch_child(tmp_path_factory, monkeypatch):
    """Return a function that makes the plugin's child processes run some code at startup."""
    directory = tmp_path_factory.mktemp("site")
    for path in (Path(__file__).parents[2], directory):
        monkeypatch.setenv("PYTHONPATH", str(path), prepend=os.pathsep)

    def write_sitecustomize(code):
        (directory / "sitecustomize.py").write_text(
            f"import sys\nif 'import serve' in ' '.join(sys.orig_argv):\n    exec({code!r}, {{}})\n"
        )

    return write_sitecustomize


@pytest.fixture
def brief_child_training(patch_child):
    patch_child("import operator, tests.helpers\ntests.helpers.shorten_training(operator.setitem)")
