"""Masks that are stored beside their images, as Cellpose and ilastik store them."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from mitoshot.core.box import to_triple
from mitoshot.core.progress import log
from mitoshot.io.files import open_file
from mitoshot.io.formats.registry import get_stem

_MASK_WORD = r"(cp[_ ])?(mask|label|annotation)s?|seg|(simple )?segmentation|gt"
_OTHER_WORD = r"flows|dp|cellprob|(cp_)?outlines|cp_output|probabilities"
_MASK_AFFIX = re.compile(rf"[-_ .]({_MASK_WORD})$|^({_MASK_WORD})[-_ .]")
_OTHER_AFFIX = re.compile(rf"[-_ .]({_OTHER_WORD})$")
_IMAGE_AFFIX = re.compile(r"[-_ .](img|image|raw)$|^(img|image|raw)[-_ .]")
_WINDOW_SIZE = 512


def select_files(paths: Sequence[Path], *, masks: bool) -> list[Path]:
    """Return only the images, or only the masks, of a directory that contains both."""
    stems = {path: get_stem(path).casefold() for path in paths}
    mask_paths = [path for path in paths if _MASK_AFFIX.search(stems[path])]
    derived = {*mask_paths, *(path for path in paths if _OTHER_AFFIX.search(stems[path]))}
    if not derived:
        return list(paths)
    images = {
        key: path
        for path in paths
        if path not in derived
        for key in (stems[path], _IMAGE_AFFIX.sub("", stems[path]))
    }
    owners = {
        path: images[key]
        for path in paths
        if path in derived
        and (key := _MASK_AFFIX.sub("", _OTHER_AFFIX.sub("", stems[path]))) in images
    }
    if not owners:
        return list(paths)
    if masks:
        return mask_paths if resembles_image(next(iter(owners.values()))) else list(paths)
    first_mask = next(iter(owners))
    log.info("Left out %d masks beside the images, such as %s.", len(owners), first_mask.name)
    return [path for path in paths if path not in owners]


def resembles_image(path: Path) -> bool:
    """Return whether the centre of a file has many values, which differ from pixel to pixel."""
    volume = open_file(path, exact=True)
    depth, rows, columns = volume.valid_box.shape
    margins = (0, *(-(max(size - _WINDOW_SIZE, 0) // 2) for size in (rows, columns)))
    pixels = volume.data.read(volume.valid_box.plane(depth // 2).grow(to_triple(margins))).ravel()
    return bool(np.unique(pixels).size > 16 and np.mean(pixels[1:] != pixels[:-1]) > 0.5)
