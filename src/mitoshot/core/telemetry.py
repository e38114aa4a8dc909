"""Opt-outs for the dependencies that report usage: ONNX Runtime, huggingface_hub and hf-xet."""

import os
import sys

_OPT_OUT_VARIABLES = {
    "ORT_DISABLE_TELEMETRY": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_XET_TELEMETRY_ENABLED": "0",
}


def disable_telemetry() -> None:
    """Disable telemetry in this process and its children, without importing any dependency."""
    os.environ.update(_OPT_OUT_VARIABLES)
    # Both libraries read their variable only at import. Events that ONNX Runtime emitted during
    # an earlier import cannot be withdrawn.
    if onnxruntime := sys.modules.get("onnxruntime"):
        onnxruntime.disable_telemetry_events()
    if constants := sys.modules.get("huggingface_hub.constants"):
        vars(constants)["HF_HUB_DISABLE_TELEMETRY"] = True
