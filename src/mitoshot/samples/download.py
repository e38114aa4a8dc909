"""The real sample stack, fetched from its authors' repository."""

import logging
from pathlib import Path

import pooch
import requests

from mitoshot.core.errors import InputError, OutputError
from mitoshot.core.progress import log, track_progress

VNC_URL = (
    "https://raw.githubusercontent.com/unidesigner/groundtruth-drosophila-vnc/"
    "4a5f051466d24d8dc1e855ab55658bb1b1dcd6bf/stack1/"
)
_CREDIT = (
    "Drosophila ventral nerve cord, by Gerhard, Funke, Martel, Cardona and Fetter (2013), "
    "doi:10.6084/m9.figshare.856713. Licence: CC BY-NC-SA 3.0 (non-commercial use only)."
)
_CHECKSUMS = Path(__file__).with_name("vnc_checksums.txt")


def fetch_vnc(directory: Path, *, base_url: str = VNC_URL) -> tuple[Path, Path]:
    """Download the stack (20 MB) into `directory`; return its image and mask directories.

    Existing files with the expected checksum are not downloaded again.
    """
    log.info(_CREDIT)
    # pooch would print a line for each file, across the progress bar.
    pooch.get_logger().setLevel(logging.WARNING)
    downloader = pooch.create(directory, base_url)
    downloader.load_registry(_CHECKSUMS)
    for name in track_progress("Downloading", downloader.registry, len(downloader.registry)):
        _fetch_file(downloader, name)
    return directory / "raw", directory / "mitochondria"


def _fetch_file(downloader: pooch.Pooch, name: str) -> None:
    url = downloader.get_url(name)
    try:
        downloader.fetch(name)
    except requests.HTTPError as error:
        raise InputError(
            f"Cannot download the sample: {error}. "
            "Try again later, or leave out --data to use the generated stack."
        ) from error
    except requests.RequestException as error:
        raise InputError(
            f"Cannot download {url}. Check the network connection, "
            "or leave out --data to use the generated stack."
        ) from error
    except ValueError as error:
        raise InputError(
            f"{url} has the wrong checksum and was not kept. "
            "Try again, on another network if a proxy may have changed it."
        ) from error
    except OSError as error:
        raise OutputError(
            f"Cannot write {name} in {downloader.path}: {error.strerror or error}. "
            "Choose another directory with -o."
        ) from error
