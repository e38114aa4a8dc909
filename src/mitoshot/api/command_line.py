"""The command line that repeats a call."""

import os
import shlex
import subprocess
from collections.abc import Iterator, Mapping
from dataclasses import fields, is_dataclass
from typing import Any

_NEGATIVE_FLAGS = {"--stack": "--separate"}


def command_line(name: str, images: Any, options: Mapping[str, Any], *groups: Any) -> str:
    """Return the shell command that is equivalent to a call of a public function.

    Parameters
    ----------
    name : str
        The command, such as "segment".
    images : Any
        Its positional argument. A value that exists only in memory is shown as a placeholder.
    options : dict
        Option names, with their dashes, and their values. None omits the option.
    *groups
        Option objects, such as `Segmenting`. Only fields that differ from the default are shown.

    Returns
    -------
    str
        The command, quoted for this system's shell.

    Examples
    --------
    >>> segmenting = mitoshot.Segmenting(clean_up=False)
    >>> mitoshot.command_line("segment", "stack.tif", {"-o": "mask.tif"}, segmenting)
    'mitoshot segment stack.tif -o mask.tif --no-clean-up'
    """
    arguments = ["mitoshot", name, _format_argument(images)]
    for option, value in (
        *options.items(),
        *(pair for group in groups for pair in _iter_changed_options(group)),
    ):
        if isinstance(value, bool):
            arguments.append(option if value else _NEGATIVE_FLAGS.get(option, f"--no-{option[2:]}"))
        elif value is not None:
            arguments += [option, _format_argument(value)]
    return subprocess.list2cmdline(arguments) if os.name == "nt" else shlex.join(arguments)


def _iter_changed_options(group: Any, prefix: str = "--") -> Iterator[tuple[str, Any]]:
    defaults = type(group)()
    for field in fields(group):
        value, default = getattr(group, field.name), getattr(defaults, field.name)
        option = prefix + field.name.replace("_", "-")
        if is_dataclass(default):
            yield from _iter_changed_options(value, f"{option}.")
        elif default is None or value != default:
            yield option, value


def _format_argument(value: Any) -> str:
    if isinstance(value, str | os.PathLike):
        text = os.fspath(value)
        return f"./{text}" if text.startswith("-") else text
    if isinstance(value, int | float):
        return str(value)
    if isinstance(value, tuple | list) and all(isinstance(n, int | float | None) for n in value):
        return ",".join("" if n is None else str(n) for n in value)
    return f"<{type(value).__name__} from Python>"
