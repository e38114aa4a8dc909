"""Meshes are closed, face outwards, and lie where the objects do."""

import numpy as np
import pytest

from mitoshot.analysis import meshes
from mitoshot.core.errors import InputError
from tests.analysis.shapes import PlainMapper, ellipsoid, source


def read_ply(path):
    header, body = path.read_bytes().split(b"end_header\n", 1)
    counts = [int(line.split()[2]) for line in header.splitlines() if line.startswith(b"element")]
    vertices = np.frombuffer(body, [("xyz", "<f4", 3), ("rgb", "u1", 3), ("id", "<f8")], counts[0])
    faces = np.frombuffer(body[vertices.nbytes :], [("n", "u1"), ("corners", "<u4", 3)])
    assert len(faces) == counts[1]
    return vertices, faces["corners"]


@pytest.mark.parametrize("tile_size", [128, 16])
def test_mesh_is_closed_and_encloses_object_volume(tmp_path, monkeypatch, tile_size):
    monkeypatch.setattr(meshes, "_TILE_SIZE", tile_size)
    mask, volume, _ = ellipsoid((300, 200, 400), (30, 10, 10))
    ids = mask * 70_000
    ids[0, 0, 0] = 5
    meshes.write_meshes(tmp_path / "m.ply", PlainMapper(2**20), source(ids, (30, 10, 10)))
    vertices, faces = read_ply(tmp_path / "m.ply")
    assert set(vertices["id"]) == {5, 70_000}
    ellipsoid_points = vertices["xyz"][vertices["id"] == 70_000]
    assert np.ptp(ellipsoid_points, axis=0) == pytest.approx([0.8, 0.4, 0.6], abs=0.02)
    assert np.linalg.det(vertices["xyz"][faces]).sum() / 6 == pytest.approx(volume, rel=0.03)
    # After merging coincident vertices, every edge of a closed mesh has two faces.
    merged_faces = np.unique(vertices["xyz"].round(6), axis=0, return_inverse=True)[1][faces]
    edges = np.sort(np.r_[merged_faces[:, :2], merged_faces[:, 1:], merged_faces[:, ::2]], axis=1)
    assert set(np.unique(edges, axis=0, return_counts=True)[1]) == {2}


@pytest.mark.parametrize(
    ("name", "depth", "voxel", "message"),
    [
        ("m.stl", 3, (5, 5, 5), r"\.ply"),
        ("m.ply", 1, (5, 5, 5), "needs a stack"),
        ("m.ply", 3, (None, 5, 5), "--voxel-size"),
    ],
)
def test_rejects_invalid_path_or_source(tmp_path, name, depth, voxel, message):
    with pytest.raises(InputError, match=message):
        meshes.write_meshes(tmp_path / name, PlainMapper(), source(np.ones((depth, 3, 3)), voxel))
