"""Training from a script with no `__main__` guard, in a window process of its own."""

import subprocess
import sys

import numpy as np
import pytest

SETUP_SCRIPT = """
import sys
import numpy as np, psutil
from pathlib import Path
from qtpy.QtCore import QCoreApplication, QEvent
from tests.napari.driver import WindowDriver

images = Path(sys.argv[1])
driver = WindowDriver.create_window()
panel = driver.panel
driver.open(images)
driver.paint_objects(0, np.load(images.with_name("ids.npy")))
driver.click_button(panel.finished)
"""

# Simulates a GPU driver and large images, with which --device auto imports torch.
GPU_SCRIPT = """
import pytest, shutil

which = shutil.which
shutil.which = lambda name, **options: name if name == "nvidia-smi" else which(name, **options)
pytest.MonkeyPatch().setattr(
    "mitoshot.models.device.choose_inference_device", lambda _, device: device
)
"""

WHOLE_JOB_SCRIPT = """
driver.click_button(panel.train)
assert "is trained" in driver.message, driver.message
driver.get_prediction(4)
driver.click_button(panel.suggest)
assert "worth labelling" in driver.message, driver.message
driver.click_button(panel.run)
assert "objects, saved in" in driver.message, driver.message
assert not {"torch", "triton"} & sys.modules.keys()
"""

START_TRAINING_SCRIPT = """
panel.train.click()
driver.wait_until(lambda: driver.message.startswith("Stub"))
(child,) = (
    process for process in psutil.Process().children() if "import serve" in str(process.cmdline())
)
"""

# The process outlives the window, as in IPython, and can open the project again.
CLOSE_WINDOW_SCRIPT = """
driver.viewer.close()
QCoreApplication.sendPostedEvents(None, QEvent.Type.DeferredDelete)
assert not child.is_running()
driver = WindowDriver.create_window()
driver.open(images)
assert "restored" in driver.message, driver.message
"""

BLOCKING_TRAIN = """
import time, mitoshot
from mitoshot.core.progress import report_progress
mitoshot.train = lambda *_, **__: report_progress("Stub", 0, 1) or time.sleep(600)
"""


@pytest.fixture
def run_script(requires_display, images, stack, patch_child):
    np.save(images.with_name("ids.npy"), stack.mitochondria[0])

    def run(code):
        (path := images.with_name("script.py")).write_text(code)
        subprocess.run([sys.executable, path, images], check=True, timeout=300)

    return run


def test_window_process_never_imports_torch(run_script, brief_child_training):
    run_script(GPU_SCRIPT + SETUP_SCRIPT + WHOLE_JOB_SCRIPT)


def test_closing_window_stops_training(run_script, patch_child):
    patch_child(BLOCKING_TRAIN)
    run_script(SETUP_SCRIPT + START_TRAINING_SCRIPT + CLOSE_WINDOW_SCRIPT)


def test_interpreter_exit_does_not_wait_for_training(run_script, patch_child):
    patch_child(BLOCKING_TRAIN)
    run_script(SETUP_SCRIPT + START_TRAINING_SCRIPT)
