"""Write the format 1 fixtures into the working directory. Requires mitoshot at commit a33abbb."""

import os
import re
from contextlib import closing
from pathlib import Path
from unittest.mock import patch

import numpy as np
import tifffile
from mitoshot.napari.work import Work
from PIL import Image

import mitoshot
from mitoshot.napari.project import Project
from mitoshot.samples.synthetic import generate

TRAINING = mitoshot.Training(effort="low")
ID_LABELS = mitoshot.LabelOptions(label="ids", region="all")
STACK_OPTIONS = mitoshot.ImageOptions(voxel_size=(25, 10, 8))
IMAGE_OPTIONS = mitoshot.ImageOptions(voxel_size="10,8", stack=False)
SUFFIXES = (".tif", ".ome.tif", ".ome.zarr", ".mrc", ".h5", ".nii", ".nii.gz", "")
expected = {}


def write_images():
    """Return the true ids of stack.tif. Quantized intensities halve the compressed size."""
    sample = generate((16, 384, 400), seed=1)
    images, ids = sample.image // 16 * 16 + 8, sample.mitochondria
    # Slices 0 to 3 and 4 to 5 come from different regions: a z discontinuity at slice 4.
    crops = (np.s_[3:7, 112:240, 8:136], np.s_[11:13, 16:144, 256:384])
    stack, truth = (np.concatenate([array[crop] for crop in crops]) for array in (images, ids))
    stack[1, :, :24] = truth[1, :, :24] = 0
    Path("images").mkdir()
    for path, pixels in {
        "stack.tif": stack,
        "images/a.tif": stack[0],
        "images/b.tif": stack[4, :112, :120],
    }.items():
        tifffile.imwrite(path, pixels, compression="zlib")
    return stack, truth


def write_labels(truth):
    scribbles = np.zeros_like(truth[2])
    scribbles[::8] = np.where(truth[2, ::8], 1, 2)
    expected.update(truth=truth, scribbles=scribbles)
    # With first_slice=1, N.tif labels slice N - 1.
    mitoshot.save_labels("labels/1.tif", truth[0], first_slice=1)
    mitoshot.save_labels("labels/5.tif", truth[4], first_slice=1)
    mitoshot.save_labels("scribbles/2.tif", scribbles, scribbled=True, first_slice=0)
    mitoshot.save_labels("labels-in-cells/2.tif", truth[2], first_slice=0, in_cells=True)
    mitoshot.save_labels("labels-by-name/a.tif", truth[0])


def record_arrays(name, images, model, reading):
    """Record in-memory results, which do not depend on any file reader or writer."""
    result = mitoshot.segment(images, model, objects=True, probability=True, reading=reading)
    for kind, arrays in zip(("mask", "ids", "probability"), vars(result).values(), strict=True):
        for index, pixels in enumerate(arrays if np.ndim(arrays[0]) == 2 else [arrays]):
            expected[f"{name}/{kind}/{index}"] = pixels


def write_formats(name, images, model, reading, suffixes):
    record_arrays(name, images, model, reading)
    for suffix in suffixes:
        mask, ids, probability = (f"{name}/{k}{suffix}" for k in ("mask", "ids", "probability"))
        ids = suffix != ".png" and ids
        mitoshot.segment(images, model, mask, objects=ids, probability=probability, reading=reading)


def write_project(truth):
    with closing(Project(Path("stack.tif"), STACK_OPTIONS)) as project:
        painting = project.painting("mitochondria")
        for z in (0, 2, 4):
            painting.planes[z, :, :] = truth[z]
            painting.set_finished(z, z != 2)
        project.set_scribbled("nucleus", True)
        project.painting("nucleus").planes[2, :, :] = expected["scribbles"]
        work = Work(project)
        work.note_trained(work.trainer(TRAINING, update=False)())
        project.remember(borrowed={"cell": "/data/example/result/cell.mitoshot"})


def write_fixtures():
    stack, truth = write_images()
    write_labels(truth)
    model = mitoshot.run(
        "stack.tif", "labels", "result-stack", training=TRAINING, reading=STACK_OPTIONS
    ).model
    record_arrays("result-stack", "stack.tif", model, STACK_OPTIONS)
    mitoshot.run(
        "images", None, "result-images", model="result-stack/model.mitoshot", reading=IMAGE_OPTIONS
    )
    write_formats("separate", "images", model, IMAGE_OPTIONS, [""])
    # MRC and NIfTI are uncompressed, so the per-format fixtures use a small crop.
    crop = np.s_[:3, 32:80, 16:80]
    tifffile.imwrite("crop.tif", stack[crop])
    tifffile.imwrite("slice.tif", stack[crop][0])
    model = mitoshot.train(
        "crop.tif",
        {0: truth[crop][0]},
        start=model,
        labelling=ID_LABELS,
        training=TRAINING,
        reading=STACK_OPTIONS,
    )
    write_formats("volume", "crop.tif", model, STACK_OPTIONS, SUFFIXES)
    write_formats(
        "single", "slice.tif", model, mitoshot.ImageOptions(voxel_size="10,8"), [".png", ".tif"]
    )
    write_project(truth)
    np.savez_compressed("expected.npz", **expected)
    for path in (Path("crop.tif"), Path("slice.tif"), *Path().rglob("*.mitoshot")):
        path.unlink()


def reduce_reports():
    """Remove 2 MB of rendered images, which mitoshot never reads back."""
    for path in Path().glob("result-*/report.html"):
        path.write_bytes(re.sub(rb"[A-Za-z0-9+/=]{200,}", b"", path.read_bytes()))
    for path in Path().glob("result-*/overlay.png"):
        Image.open(path).reduce(32).save(path)


def get_neutral_path(paths, commonpath=os.path.commonpath):
    return commonpath(paths).replace(str(Path.cwd()), "/data/example")


if __name__ == "__main__":
    with patch("os.path.commonpath", get_neutral_path):
        write_fixtures()
    reduce_reports()
