"""Run every benchmark, or those named: python -m benchmarks [NAME ...]."""

import argparse
import tempfile
from importlib import import_module
from pathlib import Path

from benchmarks.common import DATA

NAMES = (
    "baseline",
    "tissues",
    "accuracy",
    "high_effort",
    "suggesting",
    "structures",
    "label_checks",
    "large",
    "interfaces",
    "formats",
    "non_tissue",
    "splitting",
    "unlike_images",
    "measuring",
    "studies",
    "plugin",
    "peers",
)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(NAMES))
    parser.add_argument("--keep", type=Path, help="a new directory in which to keep the results")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(NAMES):
        parser.error(f"no benchmark is called {', '.join(unknown)}")
    if not DATA.is_dir():
        parser.error(f"the labelled sets are not at {DATA}; set MITOSHOT_DATA")
    for name in arguments.names or NAMES:
        print(f"\n## {name}", flush=True)
        with tempfile.TemporaryDirectory() as scratch:
            output_directory = (arguments.keep or Path(scratch)) / name
            output_directory.mkdir(parents=True)
            import_module(f"benchmarks.{name}").run(output_directory)


if __name__ == "__main__":
    main()
