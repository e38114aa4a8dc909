import zipfile

import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from roifile import ROI_OPTIONS, ROI_TYPE, ImagejRoi, roiwrite
from skimage.measure import points_in_poly

from mitoshot.core.box import Box
from mitoshot.core.errors import LabelError
from mitoshot.io.labels.options import LabelOptions
from mitoshot.io.labels.outlines import imagej
from mitoshot.io.labels.outlines.files import draw_outlines
from mitoshot.io.labels.outlines.geometry import Outline
from mitoshot.io.labels.reading import read_labels
from tests.io.labels.drawing import MASK, SHAPE, make_stack, read_single_slice, tissue


def make_box_roi(left, top, right, bottom, roitype=ROI_TYPE.RECT, **fields):
    fields.setdefault("name", f"roi{left}")
    return ImagejRoi(roitype=roitype, left=left, top=top, right=right, bottom=bottom, **fields)


def make_point_roi(points, roitype=ROI_TYPE.POLYGON):
    roi = ImagejRoi.frompoints(points)
    roi.roitype = roitype
    return roi


def rasterize(path):
    return draw_outlines("rois", imagej.read_outlines(path), (1, *SHAPE)).read(Box.of((1, *SHAPE)))


def test_each_roi_is_an_object_on_its_slice(tmp_path):
    roi_list = [
        make_box_roi(10, 20, 30, 25, position=2),
        make_box_roi(30, 20, 40, 25, z_position=2),
        make_box_roi(0, 0, 60, 40, ROI_TYPE.OVAL, name="0005-0020-0030"),
    ]
    roiwrite(tmp_path / "RoiSet.zip", roi_list)
    first, second = read_labels(tmp_path / "RoiSet.zip", make_stack())
    expected = np.zeros(SHAPE)
    expected[20:25, 10:30], expected[20:25, 30:40] = 1, 2
    assert (first.slice_index, second.slice_index) == (1, 4)
    assert np.array_equal(first.ids, expected)
    assert second.ids.sum() == pytest.approx(np.pi * 30 * 20, rel=0.01)


def test_files_named_as_slices_and_a_roi_as_the_region(tmp_path):
    for name in ("0.roi", "3.zip"):
        roiwrite(tmp_path / name, make_box_roi(10, 20, 60, 45))
    assert [slice_labels.slice_index for slice_labels in read_labels(tmp_path, make_stack())] == [
        0,
        3,
    ]
    region = (tmp_path / "0.roi").rename(tmp_path / "corner.roi")
    labels = read_labels({1: MASK, 2: MASK}, make_stack(), LabelOptions(region=region))
    assert [slice_labels.box for slice_labels in labels] == [
        Box((z, 20, 10), (z + 1, 45, 60)) for z in (1, 2)
    ]


def test_roi_files_of_one_slice_are_combined(tmp_path):
    for left in (10, 40):
        roiwrite(tmp_path / f"object{left}.roi", make_box_roi(left, 20, left + 9, 25, position=3))
    (labels,) = read_labels(tmp_path, make_stack())
    assert (labels.slice_index, labels.ids.max()) == (2, 2)


def test_single_image_archives_match_by_file_name(tmp_path):
    for name in ("0.zip", "3.zip"):
        roiwrite(tmp_path / name, make_box_roi(10, 20, 30, 25, position=1))
    assert [slice_labels.slice_index for slice_labels in read_labels(tmp_path, make_stack())] == [
        0,
        3,
    ]


def test_only_closed_lines_are_filled(tmp_path):
    square = [(10, 10), (30, 10), (30, 30), (10, 30), (10, 11)]
    lines = [
        make_point_roi(square, ROI_TYPE.FREELINE),
        make_point_roi([(50, 50), (60, 70), (90, 50)], ROI_TYPE.POLYLINE),
    ]
    roiwrite(tmp_path / "lines.zip", lines)
    assert read_single_slice(tmp_path / "lines.zip").ids.sum() == 400


def test_composite_roi_preserves_hole(tmp_path):
    def square(low, high):
        return [0, low, low, 1, high, low, 1, high, high, 1, low, high, 4]

    path = np.array(square(10, 40) + square(20, 30), np.float32)
    roiwrite(
        tmp_path / "ring.roi",
        make_box_roi(10, 10, 40, 40, multi_coordinates=path, shape_roi_size=26),
    )
    assert read_single_slice(tmp_path / "ring.roi").ids.sum() == 800


@pytest.mark.parametrize(
    ("roi_list", "message"),
    [
        ([make_box_roi(1, 1, 9, 9, position=7)], "on slice 7"),
        ([make_box_roi(1, 1, 9, 9)], "does not say which"),
        ([make_box_roi(1, 1, 9, 9), make_box_roi(2, 2, 9, 9, position=1)], "name no slice"),
        ([make_box_roi(500, 1, 600, 9, position=1)], "outside"),
        ([make_point_roi([(1, 1), (5, 5)], ROI_TYPE.POINT)], "no ROI with an area"),
    ],
)
def test_rejects_invalid_rois(tmp_path, roi_list, message):
    roiwrite(tmp_path / "RoiSet.zip", roi_list)
    with pytest.raises(LabelError, match=message):
        read_labels(tmp_path / "RoiSet.zip", make_stack())


def test_rejects_archive_above_decompressed_size_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(imagej, "MAX_ROI_BYTES", 2**20)
    with zipfile.ZipFile(tmp_path / "big.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.roi", bytes(2**21))
    with pytest.raises(LabelError, match="more than 1 MiB"):
        read_single_slice(tmp_path / "big.zip")


@given(st.integers(0, 2**32), st.integers(0, 20), st.integers(0, 20))
def test_rasterisation_includes_interior_pixel_centres(seed, top, left):
    points = np.random.default_rng(seed).uniform(-10, 36, (7, 2))
    label_slice = draw_outlines("rois", [Outline([points])], (1, 40, 40))
    centers = np.indices((40, 40))[::-1].reshape(2, -1).T + 0.5
    expected = points_in_poly(centers, points).reshape(40, 40)
    assert np.array_equal(
        label_slice.read(Box((0, top, left), (1, 30, 40))), expected[top:30, left:]
    )


@given(st.dictionaries(st.integers(0, 75), st.integers(0, 255), max_size=4), st.integers(0, 200))
def test_corrupt_roi_reads_or_raises_label_error(tmp_path_factory, changes, length):
    data = bytearray(make_point_roi([(10, 10), (40, 12), (25, 40)]).tobytes())
    for offset, value in changes.items():
        data[offset] = value
    path = tmp_path_factory.mktemp("roi") / "a.roi"
    path.write_bytes(data[: 400 - 2 * length])
    try:
        labels = read_single_slice(path)
    except LabelError:
        return
    assert labels.ids.shape == SHAPE


@given(st.integers(20, 80), st.integers(20, 80), st.integers(1, 120))
def test_rounded_rectangle_lacks_its_corners(tmp_path_factory, width, height, diameter):
    path = tmp_path_factory.mktemp("roi") / "a.roi"
    roiwrite(path, make_box_roi(5, 5, 5 + width, 5 + height, rounded_rect_arc_size=diameter))
    corner_area = (1 - np.pi / 4) * min(diameter, width) * min(diameter, height)
    assert rasterize(path).sum() == pytest.approx(width * height - corner_area, rel=0.03)


@given(st.integers(6, 12), st.integers(20, 40))
def test_spline_through_regular_polygon_is_a_circle(tmp_path_factory, node_count, radius):
    angles = np.linspace(0, 2 * np.pi, node_count, endpoint=False)
    roi = make_point_roi(48 + radius * np.column_stack([np.cos(angles), np.sin(angles)]))
    roi.options |= ROI_OPTIONS.SPLINE_FIT
    path = tmp_path_factory.mktemp("roi") / "a.roi"
    roiwrite(path, roi)
    assert rasterize(path).sum() == pytest.approx(np.pi * radius**2, rel=0.02)


@pytest.mark.parametrize(
    "curve", [[2, 50, 90, 90, 10], [3, 110 / 3, 190 / 3, 190 / 3, 190 / 3, 90, 10]]
)
def test_composite_roi_follows_curves(tmp_path, curve):
    path = np.array([0, 10, 10, *curve, 4], np.float32)
    roi = make_box_roi(10, 10, 90, 50, multi_coordinates=path, shape_roi_size=path.size)
    roiwrite(tmp_path / "parabola.roi", roi)
    assert rasterize(tmp_path / "parabola.roi").sum() == pytest.approx(2 / 3 * 80 * 40, rel=0.01)


def test_overlay_of_an_image_is_read_but_not_that_of_a_mask(tmp_path):
    roi_list = [make_box_roi(10, 20, 30, 25), make_box_roi(90, 80, 120, 84, name="|SB|")]
    metadata = {"Overlays": [roi.tobytes() for roi in roi_list]}
    for name, pixels, area in (("image", tissue(), 100), ("mask", MASK, np.count_nonzero(MASK))):
        (tmp_path / name).mkdir()
        tifffile.imwrite(tmp_path / name / "a.tif", pixels, imagej=True, metadata=metadata)
        for source in (tmp_path / name, tmp_path / name / "a.tif"):
            assert np.count_nonzero(read_single_slice(source).ids) == area


def test_cell_outline_around_objects_is_rejected(tmp_path):
    objects = [make_box_roi(x, 20, x + 10, 30, name=f"mito {x}") for x in (20, 50, 80)]
    roiwrite(tmp_path / "RoiSet.zip", [make_box_roi(5, 5, 120, 90, name="cell"), *objects])
    with pytest.raises(LabelError, match=r'"cell" .* encloses 3'):
        read_single_slice(tmp_path / "RoiSet.zip")
    assert np.count_nonzero(read_single_slice(tmp_path / "RoiSet.zip", label="mito").ids) == 300
    assert read_single_slice(tmp_path / "RoiSet.zip", "cell", label="cell").ids.sum() == 115 * 85
    assert read_single_slice(tmp_path / "RoiSet.zip", label="ids").ids.max() == 4


def test_reads_real_imagej_rois(real_data):
    (labels,) = read_labels(real_data / "formats/imagej/ijzip.zip", make_stack(1, (600, 800)))
    areas = np.bincount(labels.ids.ravel())[1:]
    assert areas == pytest.approx([np.pi * 91 * 65 / 4, 61 * 55], rel=0.005)
