import hashlib
import json
import zipfile
import zlib
from dataclasses import replace

import huggingface_hub.constants
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from safetensors.numpy import save_file

import mitoshot
from mitoshot import Model, ModelError
from mitoshot.core.dataset import VoxelSize
from mitoshot.models.finetune.network import Network
from mitoshot.models.manifest import InferenceSettings
from mitoshot.models.weights import RESNET18, load_weights


def write_modified(model, path, *, manifest=None, files=None):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        text = json.loads(model.manifest.to_json()) | (manifest or {})
        archive.writestr("manifest.json", json.dumps(text))
        for name, content in (dict(model.files) | (files or {})).items():
            archive.writestr(name, content)
    return path


def test_a_saved_model_opens_unchanged(sample_model, tmp_path):
    sample_model.save(tmp_path / "a.mitoshot")
    assert Model.load(tmp_path / "a.mitoshot") == sample_model
    assert [path.name for path in tmp_path.iterdir()] == ["a.mitoshot"]
    with zipfile.ZipFile(tmp_path / "a.mitoshot") as archive:
        suffixes = {name.split(".")[-1] for name in archive.namelist()}
    assert suffixes == {"json", "onnx", "safetensors"}


FORMAT_1 = """{
  "format": "mitoshot-model", "format_version": 1, "made_with": "0.1.0", "method": "finetune",
  "structure": "mitochondria", "channels": ["object", "outline"], "input_depth": 1, "scale": 2.0,
  "pixel_size_nm": [5.0, 5.0], "polarity": -0.1, "trained_on": [{"name": "0000", "digest": 7}],
  "sizes": {"width": 43.0, "smallest_area": 290.0, "largest_hole": 360.0, "closing_radius": 2.7},
  "validation": {"iou": 0.8, "f1": 0.9, "slices": ["a"]}, "recipe": {"seed": 0}
}"""


@pytest.mark.parametrize("thorough", [False, True])
def test_format_1_is_migrated_and_keeps_its_digest(sample_model, tmp_path, thorough):
    path = tmp_path / "old.mitoshot"
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("manifest.json", json.dumps(json.loads(FORMAT_1) | {"thorough": thorough}))
    model = Model.load(path)
    changed = {"format_version": 2, "channels": ["object", "boundary"]}
    assert mitoshot.info(model).items() >= (json.loads(FORMAT_1) | changed).items()
    assert model.manifest.geometry == sample_model.manifest.geometry
    assert model.manifest.architecture == sample_model.manifest.architecture
    high = InferenceSettings(tta_rotations=4, z_fusion="optical-flow", skip_slices=False)
    assert model.manifest.inference == (high if thorough else InferenceSettings())
    assert model.digest == hashlib.sha256(path.read_bytes()).hexdigest()[:16]


def test_manifest_geometry_sets_the_halo(sample_model):
    wide = replace(sample_model.manifest.geometry, receptive_radius=400)
    model = Model(replace(sample_model.manifest, geometry=wide), sample_model.files)
    assert model.get_geometry(VoxelSize()).halo[1] >= 400 * model.manifest.scale


def test_weight_names_and_shapes_are_stable():
    """Stored models must keep opening, so a change needs another architecture name."""
    weights = Network(2).state_dict()
    layout = sorted((name, tuple(tensor.shape)) for name, tensor in weights.items())
    assert zlib.crc32(repr(layout).encode()) == 336818339


@given(st.data())
def test_any_damage_is_a_model_error(sample_model, tmp_path_factory, data):
    content = bytearray(sample_model.archive)
    offset = data.draw(st.integers(-400, 1500) | st.integers(0, len(content) - 1))
    content[offset] ^= data.draw(st.integers(1, 255))
    path = tmp_path_factory.getbasetemp() / "damaged.mitoshot"
    path.write_bytes(content[:offset] if data.draw(st.booleans()) else content)
    try:
        loaded = Model.load(path)
    except ModelError:
        return
    assert loaded.manifest == sample_model.manifest
    assert all(sample_model.files[name] == entry for name, entry in loaded.files.items())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"manifest": {"format_version": 3, "method": "new"}}, "Upgrade"),
        ({"manifest": {"scale": -1}}, "scale"),
        ({"manifest": {"scale": 1e8}}, "scale"),
        ({"manifest": {"method": "os"}}, "method"),
        ({"manifest": {"channels": ["object"]}}, "does not match"),
        ({"manifest": {"normalization": "grey-range"}}, "normalization"),
        ({"manifest": {"geometry": {"output_stride": 4, "receptive_radius": 9}}}, "does not match"),
        ({"files": {"int8.onnx": b"junk"}}, r"int8\.onnx"),
    ],
)
def test_invalid_entry_is_named(sample, sample_model, tmp_path, change, message):
    path = write_modified(sample_model, tmp_path / "a.mitoshot", **change)
    with pytest.raises(ModelError, match=message):
        mitoshot.segment(
            sample.image, path, tmp_path / "mask.tif", compute=mitoshot.Compute(device="cpu")
        )
    assert list(tmp_path.iterdir()) == [path]


def test_oversized_model_is_refused(sample_model, tmp_path):
    path = write_modified(sample_model, tmp_path / "a.mitoshot", files={"big": bytes(2**29)})
    with pytest.raises(ModelError, match="too much"):
        Model.load(path)


def test_weights_come_from_named_directory(tmp_path):
    with pytest.raises(ModelError, match=r"resnet18\.a1_in1k\.safetensors"):
        load_weights(RESNET18, tmp_path, ("conv1",))
    save_file({"conv1.weight": np.ones(3), "fc": np.ones(1)}, tmp_path / "model.safetensors")
    assert list(load_weights(RESNET18, tmp_path, ("conv1",))) == ["conv1.weight"]
    with pytest.raises(ModelError, match="does not hold"):
        load_weights(RESNET18, tmp_path, ("layer1",))


def test_offline_error_names_weights_option(monkeypatch, tmp_path):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(ModelError, match="--weights"):
        load_weights(RESNET18, None, ("conv1",))
