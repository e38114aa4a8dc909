"""Size and shape columns compared with analytic values."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation
from scipy.special import ellipe
from skimage.measure import regionprops_table

from mitoshot.analysis import skeleton
from tests.analysis.shapes import capsule, ellipsoid, make_grid, make_tubes, measured

VOXEL_SIZES = [(20, 20, 20), (30, 10, 10), (50, 5, 5), (15, 25, 20)]
ROTATION = Rotation.from_euler("xyz", (0.4, 0.9, 0.3)).as_matrix()
SOLIDS = {
    "sphere": lambda voxel: ellipsoid((250, 250, 250), voxel),
    "lens": lambda voxel: ellipsoid((200, 500, 500), voxel),
    "rotated ellipsoid": lambda voxel: ellipsoid((200, 300, 500), voxel, ROTATION),
    "tube along z": lambda voxel: capsule((1, 0, 0), 1000, 200, voxel),
    "tube along x": lambda voxel: capsule((0, 0, 1), 1000, 200, voxel),
    "oblique tube": lambda voxel: capsule((1, 0.5, 0.3), 1000, 200, voxel),
}


def measure_single_object(mask, voxel):
    return {name: column.item() for name, column in measured(mask, voxel).objects.items()}


@pytest.mark.parametrize("voxel", VOXEL_SIZES)
@pytest.mark.parametrize("solid", SOLIDS)
def test_volume_and_surface(solid, voxel):
    mask, volume, surface = SOLIDS[solid](voxel)
    row = measure_single_object(mask, voxel)
    assert row["volume_um3"] == pytest.approx(volume, rel=0.01)
    assert row["surface_um2"] == pytest.approx(surface, rel=0.02)
    assert row["sphericity"] == pytest.approx(np.cbrt(36 * np.pi * volume**2) / surface, rel=0.02)
    complexity = surface**3 / (16 * np.pi**2 * volume**2)
    assert row["complexity_index"] == pytest.approx(complexity, rel=0.06)
    assert row["branches"] == 1
    assert not row["cut_by_border"]


@pytest.mark.parametrize("voxel", VOXEL_SIZES)
def test_axis_lengths_match_ellipsoid(voxel):
    row = measure_single_object(SOLIDS["rotated ellipsoid"](voxel)[0], voxel)
    axes = [row[f"{name}_axis_um"] for name in ("minor", "middle", "major")]
    assert axes == pytest.approx([0.4, 0.6, 1.0], rel=0.01)


@pytest.mark.parametrize("voxel", [(20, 20, 20), (50, 10, 10)])
@pytest.mark.parametrize(
    ("tips", "branches"),
    [
        ([(500, 600, 900), (-500, -600, -900)], 1),
        ([(0, 0, 1000), (0, 1000, 0)], 1),
        ([(0, 0, 1000), (0, 800, -600), (0, -800, -600)], 3),
        ([(0, 0, 1000), (0, 0, -1000), (700, 0, 0)], 3),
        ([(0, 0, 1000), (0, 0, -1000), (0, 1000, 0), (0, -1000, 0)], 4),
        ([(0, 0, 1000), (0, 0, -1000), (0, 70, 0)], 1),
    ],
    ids=["straight", "bent", "Y", "T", "X", "spur"],
)
def test_skeleton_of_tubes(tips, branches, voxel):
    row = measure_single_object(make_tubes([((0, 0, 0), tip) for tip in tips], 100, voxel), voxel)
    assert row["branches"] == branches
    # The skeleton extends into each rounded tip by at most one radius.
    arms = [arm for arm in np.linalg.norm(tips, axis=1) / 1000 if arm > 0.1]
    assert sum(arms) <= row["skeleton_length_um"] <= 1.02 * (sum(arms) + 0.1 * len(arms))


def test_skeleton_of_a_ring():
    z, y, x = make_grid((100, 700, 700), (20, 20, 20))
    row = measure_single_object((np.hypot(y, x) - 600) ** 2 + z**2 < 100**2, (20, 20, 20))
    assert row["skeleton_length_um"] == pytest.approx(2 * np.pi * 0.6, rel=0.02)
    assert row["branches"] == 1


def test_tiled_skeleton_matches_untiled(monkeypatch):
    trunk = [((0, 0, -4000), (0, 0, 4000))]
    branches = [((0, 0, x), (100, 1500, x + 300)) for x in range(-3000, 3001, 750)]
    mask = make_tubes(trunk + branches, 60, (20, 20, 20))
    untiled = measure_single_object(mask, (20, 20, 20))
    monkeypatch.setattr(skeleton, "_MAX_UNTILED_BINS", 100)
    tiled = measure_single_object(mask, (20, 20, 20))
    assert untiled["branches"] == 19
    assert tiled["branches"] == pytest.approx(19, abs=1)
    assert tiled["skeleton_length_um"] == pytest.approx(untiled["skeleton_length_um"], rel=0.03)
    assert tiled["skeleton_length_um"] != untiled["skeleton_length_um"]


@pytest.mark.parametrize("pixel", [(10, 10), (12, 6)])
@pytest.mark.parametrize("angle", [0, 0.5])
def test_ellipse_matches_analytic_values(pixel, angle):
    y, x = make_grid((700, 700, 1), (*pixel, 1))[:2]
    u, v = x * np.cos(angle) + y * np.sin(angle), y * np.cos(angle) - x * np.sin(angle)
    row = measure_single_object(
        ((u / 600) ** 2 + (v / 200) ** 2 <= 1)[None, ..., 0], (None, *pixel)
    )
    area, perimeter = np.pi * 0.6 * 0.2, 4 * 0.6 * ellipe(1 - 1 / 9)
    assert row["area_um2"] == pytest.approx(area, rel=0.01)
    assert row["perimeter_um"] == pytest.approx(perimeter, rel=0.015)
    assert row["circularity"] == pytest.approx(4 * np.pi * area / perimeter**2, rel=0.03)
    assert row["aspect_ratio"] == pytest.approx(3, rel=0.01)
    assert row["feret_diameter_um"] == pytest.approx(1.2, rel=0.01)
    assert row["solidity"] == 1


def test_solidity_of_a_notched_square():
    mask = np.zeros((1, 50, 50), bool)
    mask[0, 5:45, 5:45] = True
    mask[0, 5:25, 15:35] = False
    assert measure_single_object(mask, (None, None, None))["solidity"] == 0.75


@pytest.mark.parametrize("shape", [(1, 1, 1), (1, 3, 3), (3, 3, 3), (2, 1, 1)])
def test_single_voxel_has_valid_shape_columns(shape):
    mask = np.zeros(shape, bool)
    mask[0, 0, 0] = True
    row = measure_single_object(mask, (50, 5, 5))
    assert 0 < row.get("sphericity", row.get("circularity")) <= 1
    assert row["minor_axis_um"] > 0


def test_real_objects_agree_with_scikit_image(real_data):
    import nibabel

    path = sorted((real_data / "urocell-instances").rglob("*.nii.gz"))[0]
    ids = np.ascontiguousarray(nibabel.load(path).dataobj[:128], np.uint16)
    actual = measured(ids, (15, 16, 16)).objects
    names = ("label", "area", "centroid")
    expected = regionprops_table(ids, properties=names, spacing=(0.015, 0.016, 0.016))
    assert actual["id"].tolist() == expected["label"].tolist()
    assert actual["volume_um3"] == pytest.approx(expected["area"])
    assert actual["centroid_y_um"] == pytest.approx(expected["centroid-1"])
