"""Labels from IMOD, QuPath, labelme, 3D Slicer and Cellpose."""

import base64
import contextlib
import io
import json

import mrcfile
import nrrd
import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from imodmodel import models
from PIL import Image

from mitoshot.core.box import Box
from mitoshot.core.errors import InputError, LabelError
from mitoshot.io.images import open_images, open_masks
from mitoshot.io.labels.options import LabelOptions
from mitoshot.io.labels.reading import read_labels
from mitoshot.io.labels.sources import pair_source
from mitoshot.io.options import ImageOptions
from tests.io.labels.drawing import IDS, MASK, SHAPE, make_stack, read_single_slice, save, tissue

STACK = make_stack()
BOXES = st.lists(
    st.tuples(st.integers(0, 5), st.integers(0, 80), st.integers(0, 100), st.integers(4, 15)),
    min_size=1,
    max_size=5,
    unique_by=lambda box: box[0],
)


def make_square(top, left, size):
    return [[left, top], [left + size, top], [left + size, top + size], [left, top + size]]


def draw_squares(boxes):
    mask = np.zeros((6, *SHAPE), bool)
    for z, top, left, size in boxes:
        mask[z, top : top + size, left : left + size] = True
    return mask


def read_volume(source, dataset=STACK, label=None):
    values = np.zeros((len(dataset.slices), *SHAPE), int)
    for z, label_slice in pair_source(source, dataset, label=label).label_slices.items():
        values[z] = label_slice.read(Box.of((1, *SHAPE)))
    return values


def write_imod(path, objects, size=SHAPE, flags=0):
    """Write (name, boxes) pairs with the imodmodel package."""
    triples = dict.fromkeys(("oscale", "otrans", "orot", "cscale", "ctrans", "crot"), (0, 0, 0))
    model = models.ImodModel(
        header=models.ModelHeader(xmax=size[1], ymax=size[0], zmax=6), minx=models.MINX(**triples)
    )
    for name, boxes in objects:
        contours = [
            models.Contour(header=models.ContourHeader(), points=np.c_[make_square(*box), [z] * 4])
            for z, *box in boxes
        ]
        mesh = models.Mesh(raw_vertices=np.ones(18), raw_indices=np.array([-25, 0, 2, 4, -22, -1]))
        header = models.ObjectHeader(name=name, flags=flags)
        model.objects.append(models.Object(header=header, contours=contours, meshes=[mesh]))
    model.to_file(path)
    return path


def make_feature(z, *rings, name="Mito"):
    geometry = {"type": "Polygon", "coordinates": [[*ring, ring[0]] for ring in rings]}
    if z:
        geometry["plane"] = {"c": -1, "z": z, "t": 0}
    properties = {"classification": {"name": name}, "measurements": {"Area": float("nan")}}
    return {"type": "Feature", "geometry": geometry, "properties": properties}


def write_json(path, document):
    path.write_text(json.dumps(document))
    return path


def write_labelme(path, shapes, size=SHAPE):
    shapes = [{"label": "mito", "shape_type": "polygon", **shape} for shape in shapes]
    return write_json(path, {"shapes": shapes, "imageHeight": size[0], "imageWidth": size[1]})


def write_slicer(path, layers, names, start=(0, 0, 0), spacing=2):
    """Write one segment for each layer, cropped at `start`, on a reference of spacing 2."""
    reference = f"-2;0;0;-10;0;-2;0;-20;0;0;2;30;0;0;0;1;0;{SHAPE[1] - 1};0;{SHAPE[0] - 1};0;5;"
    header = {
        "space": "left-posterior-superior",
        "space directions": np.vstack([np.full(3, np.nan), spacing * np.eye(3)]),
        "space origin": np.add((10, 20, 30), 2 * np.array(start[::-1])),
        "Segmentation_ConversionParameters": f"Reference image geometry|{reference}|Geometry.&",
    }
    for index, name in enumerate(names):
        header |= {f"Segment{index}_Name": name, f"Segment{index}_Layer": index}
    data = np.stack(layers, axis=-1).astype(np.uint8)[start[0] :, start[1] :, start[2] :]
    nrrd.write(str(path), data, header, index_order="C")
    return path


@given(BOXES)
def test_each_format_gives_the_drawn_squares(tmp_path_factory, boxes):
    directory, expected = tmp_path_factory.mktemp("labels"), draw_squares(boxes)
    features = [make_feature(z, make_square(*box)) for z, *box in boxes]
    start = np.min(boxes, axis=0)[:3].tolist()
    for path in (
        write_imod(directory / "a.mod", [("mito", boxes)]),
        write_json(
            directory / "image.geojson", {"type": "FeatureCollection", "features": features}
        ),
        write_slicer(directory / "a.seg.nrrd", [expected], ["mito"], start),
    ):
        assert np.array_equal(read_volume(path) > 0, expected)


@given(st.sampled_from([".mod", ".geojson", ".json", ".nrrd"]), st.integers(0, 2**32))
def test_corrupt_file_reads_or_raises_input_error(tmp_path_factory, suffix, seed):
    path, boxes = tmp_path_factory.mktemp("labels") / f"0{suffix}", [(1, 10, 20, 12)]
    {
        ".mod": lambda: write_imod(path, [("mito", boxes)]),
        ".geojson": lambda: write_json(path, [make_feature(1, make_square(10, 20, 12))]),
        ".json": lambda: write_labelme(path, [{"points": make_square(10, 20, 12)}]),
        ".nrrd": lambda: write_slicer(path, [draw_squares(boxes)], ["mito"], (1, 10, 20)),
    }[suffix]()
    rng, data = np.random.default_rng(seed), np.fromfile(path, np.uint8)
    data[rng.integers(0, data.size, 2)] = rng.integers(0, 256, 2)
    data[: rng.integers(1, 3 * data.size)].tofile(path)
    with contextlib.suppress(InputError):
        assert read_volume(path).min() >= 0


def test_imod_counts_rows_from_the_bottom_of_a_tiff(tmp_path):
    boxes = [(2, 10, 20, 12)]
    path, images = write_imod(tmp_path / "a.mod", [("", boxes)]), np.stack([tissue()] * 6)
    tifffile.imwrite(tmp_path / "a.tif", images, metadata={"axes": "ZYX"})
    mrcfile.write(tmp_path / "a.mrc", images)
    for name, step in (("a.mrc", 1), ("a.tif", -1)):
        dataset = open_images(tmp_path / name, ImageOptions(axes="ZYX"))
        assert np.array_equal(read_volume(path, dataset), draw_squares(boxes)[:, ::step])


def test_imod_objects_holes_and_classes(tmp_path):
    objects = [("Mito 1", [(1, 10, 10, 20), (1, 15, 15, 5)]), ("Mito 2", [(1, 50, 50, 10)])]
    values = read_volume(write_imod(tmp_path / "a.mod", objects))
    assert np.bincount(values.ravel())[1:].tolist() == [375, 100]
    path = write_imod(tmp_path / "a.mod", [*objects, ("ER", [(2, 5, 5, 9)])])
    with pytest.raises(LabelError, match="classes er, mito"):
        read_volume(path)
    assert np.array_equal(read_volume(path, label="MITO"), values)
    with pytest.raises(LabelError, match="no outline named golgi"):
        read_volume(path, label="golgi")


@pytest.mark.parametrize(
    ("options", "message"),
    [({"size": (48, 64)}, "48 × 64"), ({"flags": 1 << 9}, "no ROI"), ({"flags": 1 << 3}, "no ROI")],
)
def test_imod_rejects_binned_models_points_and_open_contours(tmp_path, options, message):
    with pytest.raises(LabelError, match=message):
        read_volume(write_imod(tmp_path / "a.mod", [("mito", [(1, 10, 10, 20)])], **options))


def test_qupath_holes_and_classes(tmp_path):
    ring = make_feature(0, make_square(10, 10, 20), make_square(15, 15, 5))
    path = write_json(
        tmp_path / "a.geojson", [ring, make_feature(0, make_square(0, 0, 90), name="Cell")]
    )
    with pytest.raises(LabelError, match="classes cell, mito"):
        read_single_slice(path)
    assert read_single_slice(path, label="Mito").ids.sum() == 375


def test_labelme_shapes_beside_their_images(tmp_path):
    png = io.BytesIO()
    Image.fromarray(MASK[5:35, 5:35]).save(png, "PNG")
    encoded_mask = base64.b64encode(png.getvalue()).decode()
    shapes = [
        {"shape_type": "mask", "points": [[5, 5], [34, 34]], "mask": encoded_mask},
        {"shape_type": "circle", "points": [[100, 24], [100, 36]]},
        {"shape_type": "rectangle", "points": [[40, 80], [20, 60]], "group_id": 1},
        {"points": make_square(70, 30, 20), "group_id": 1},
        {"points": make_square(62, 22, 5), "label": "_background_"},
        {"shape_type": "point", "points": [[1, 1]]},
    ]
    save(tmp_path, {"a.png": tissue(), "b.png": tissue()[::-1]})
    write_labelme(tmp_path / "b.json", shapes)
    dataset = open_images(tmp_path, ImageOptions(stack=False))
    (labels,) = read_labels(tmp_path, dataset, LabelOptions(region="all"))
    assert labels.slice_index == 1
    assert np.array_equal(labels.ids == 1, IDS == 1)
    assert np.bincount(labels.ids.ravel())[2:] == pytest.approx([np.pi * 144, 675], rel=0.015)
    write_labelme(tmp_path / "b.json", shapes, (48, 64))
    with pytest.raises(LabelError, match="48 × 64"):
        read_labels(tmp_path, dataset)


def test_slicer_segments_are_selected_by_name(tmp_path):
    layers = [draw_squares([(2, 20, 20, 10)]), draw_squares([(2, 10, 10, 60)])]
    path = write_slicer(tmp_path / "a.seg.nrrd", layers, ["Mito", "Cell"], (1, 5, 8))
    with pytest.raises(LabelError, match="Mito, Cell"):
        read_labels(path, STACK)
    for name, layer in zip(("mito", "cell"), layers, strict=True):
        (labels,) = read_labels(path, STACK, LabelOptions(label=name, region="all"))
        assert np.array_equal(labels.ids, layer[labels.slice_index])
    with pytest.raises(LabelError, match="reference volume"):
        read_volume(write_slicer(path, layers, ["Mito", "Cell"], (1, 5, 8), spacing=1))


@pytest.mark.parametrize(
    ("name", "program"),
    [
        ("a.ilp", "ilastik"),
        ("Labels_a.model", "MIB"),
        ("a_seg.npy", "Cellpose"),
        ("a.qpdata", "QuPath"),
    ],
)
def test_known_format_names_its_program(tmp_path, name, program):
    (tmp_path / name).write_bytes(b"\x89HDF\r\n\x1a\n" + bytes(600))
    for read in (read_single_slice, open_masks):
        with pytest.raises(InputError, match=program):
            read(tmp_path / name)
    with pytest.raises(InputError, match=program):
        read_single_slice(tmp_path)


@pytest.mark.parametrize(
    ("image_name", "mask_name"),
    [("s{}", "s{}_masks"), ("s{}", "s{}_cp_masks"), ("s{}_img", "s{}_masks"), ("{}", "mask_{}")],
)
def test_masks_beside_images_are_not_images(tmp_path, image_name, mask_name):
    save(tmp_path, {f"{image_name.format(z)}.png": tissue() for z in range(4)})
    save(tmp_path, {f"{mask_name.format(z)}.png": IDS for z in (0, 3)})
    dataset = open_images(tmp_path, ImageOptions(stack=True))
    assert dataset.volumes[0].shape[0] == 4
    labels = read_labels(tmp_path, dataset, LabelOptions(region="all"))
    assert [slice_labels.slice_index for slice_labels in labels] == [0, 3]
    assert len(open_masks(tmp_path).slices) == 2


@pytest.mark.parametrize("white", [1, 255])
def test_imod_signed_bytes_have_a_background_of_zero(tmp_path, white):
    mask = np.stack([(MASK > 0) * white] * 6)
    mrcfile.write(tmp_path / "mask.mrc", (mask - 128).astype(np.int8))
    with (tmp_path / "mask.mrc").open("r+b") as file:
        file.seek(152)
        file.write(np.array([1146047817, 1], "<i4").tobytes())
    assert np.array_equal(read_volume(tmp_path / "mask.mrc"), mask)
