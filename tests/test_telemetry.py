"""No test here imports ONNX Runtime while its telemetry is enabled."""

import os
import subprocess
import sys

import pytest


def run_script(script, home):
    """Run `script` without the opt-out variables that this process has set."""
    environment = {key: value for key, value in os.environ.items() if "TELEMETRY" not in key}
    environment |= dict.fromkeys(("HOME", "TMPDIR", "XDG_CACHE_HOME", "XDG_DATA_HOME"), str(home))
    subprocess.run([sys.executable, "-c", script], env=environment, check=True)


@pytest.mark.parametrize("module", ["mitoshot", "mitoshot.cli"])
def test_import_disables_telemetry(tmp_path, module):
    script = f"""
import os, {module}
assert os.environ["ORT_DISABLE_TELEMETRY"] == "1"
assert os.environ["HF_XET_TELEMETRY_ENABLED"] == "0"
import onnxruntime
from huggingface_hub import constants
assert constants.HF_HUB_DISABLE_TELEMETRY
"""
    run_script(script, tmp_path)
    assert not list(tmp_path.iterdir())


def test_libraries_imported_earlier_are_disabled(tmp_path):
    script = """
import os, unittest.mock
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import onnxruntime
from huggingface_hub import constants
disable = onnxruntime.disable_telemetry_events
with unittest.mock.patch("onnxruntime.disable_telemetry_events", wraps=disable) as spy:
    import mitoshot
spy.assert_called_once()
assert constants.HF_HUB_DISABLE_TELEMETRY
"""
    run_script(script, tmp_path)
