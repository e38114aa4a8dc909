"""The command line. Each command is a thin call of the public function of the same name."""

import atexit
import gc
import os
import sys
from collections.abc import Callable, Sequence
from functools import partial

from cyclopts import App, Parameter

import mitoshot
from mitoshot.cli.terminal import print_message, reporting_to_terminal
from mitoshot.core.errors import MitoshotError
from mitoshot.core.version import __version__

_COMMANDS = {
    "demo": "Run the whole job on a generated stack, and score it.",
    "run": "Train, segment, separate, measure and report.",
    "train": "Train a model on a few labelled slices.",
    "segment": "Segment images with a trained model.",
    "evaluate": "Score a mask or a result against the truth.",
    "measure": "Measure the objects of a mask, an id volume or a result.",
    "report": "Rebuild the tables and the report of a result.",
    "suggest": "Name the slices most worth labelling.",
    "view": "Paint, train and look at results in napari.",
    "study": "Run one of the paper's experiments on labelled data.",
    "info": "Describe images, a model or a result.",
}

app = App(
    name="mitoshot",
    help="Segment mitochondria in electron microscopy, from two labelled slices.",
    version=__version__,
    default_parameter=Parameter(negative_iterable=()),
)
for _index, (_name, _help) in enumerate(_COMMANDS.items()):
    # Given by name, a command's module is imported only when it runs.
    app.command(f"mitoshot.cli.{_name}:{_name}", name=_name, help=_help, sort_key=_index)


def main(arguments: Sequence[str] | None = None) -> None:
    try:
        with reporting_to_terminal():
            _load_command(arguments)()
    except MitoshotError as error:
        print_message(f"Error: {error}")
        sys.exit(1)
    except MemoryError:
        print_message("Error: out of memory. Close other programs, or give a smaller --memory.")
        sys.exit(1)
    except KeyboardInterrupt:
        print_message("Stopped. Repeat the command to resume an unfinished job.")
        sys.exit(130)


def _load_command(arguments: Sequence[str] | None) -> Callable[[], object]:
    """Parse the arguments, and import what the command needs with the least overhead."""
    # Each copy of OpenBLAS starts threads on import, which would busy-wait during our work.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "22")
    # Imported modules hold no garbage, and scanning them, now and at exit, is slow.
    atexit.register(gc.freeze)
    gc.disable()
    try:
        command, bound, _ = app.parse_args(arguments)
        # Looking up the public function imports it.
        getattr(mitoshot, command.__name__, None)
    finally:
        gc.freeze()
        gc.enable()
    return partial(command, *bound.args, **bound.kwargs)
