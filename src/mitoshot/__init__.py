"""Few-shot segmentation of mitochondria in electron microscopy."""

import lazy_loader

from mitoshot.core import telemetry as _telemetry

# Every entry point, including a Dask worker, imports this module before any dependency.
_telemetry.disable_telemetry()

# The public names are listed in __init__.pyi. They load on first use, so that each command
# imports only what it needs.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
