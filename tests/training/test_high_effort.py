from dataclasses import replace

import numpy as np
import onnxruntime
import pytest
import torch

import mitoshot
from mitoshot import Compute, Model, Training, segment
from mitoshot.api import plan as planning
from mitoshot.blocks import runner as runners
from mitoshot.core.arrays import ComputedArray, SlicedArray, read_slice
from mitoshot.core.dataset import Volume, VoxelSize
from mitoshot.imaging.intensity import measure_slice
from mitoshot.inference.neighbor_mean import NeighborMean
from mitoshot.inference.stack_statistics import compute_stack_statistics
from mitoshot.models import device as devices
from mitoshot.models.finetune import hyperparameters
from mitoshot.models.finetune.conventions import FLOAT_FILE
from mitoshot.models.finetune.network import Network
from tests.helpers import GPUS, get_end_labels, iou

HIGH = Training(effort="high")


@pytest.fixture(scope="module")
def model(sample):
    with pytest.MonkeyPatch.context() as patch:
        settings = hyperparameters.SelfTraining(32, 120, 600_000, 0.85, (120,))
        patch.setitem(hyperparameters.SELF_TRAINING, "high", settings)
        patch.setitem(hyperparameters.ROUNDS, "high", (250, 150))
        return mitoshot.train(sample.image, get_end_labels(sample), training=HIGH)


def test_a_stack_and_single_slice_are_segmented(sample, model, tmp_path):
    model.save(tmp_path / "high.mitoshot")
    described = mitoshot.info(tmp_path / "high.mitoshot")
    assert (described["input_depth"], described["inference"]["tta_rotations"]) == (2, 4)
    result = segment(sample.image, tmp_path / "high.mitoshot", objects=True)
    assert iou(result.mask[1:-1], sample.mitochondria[1:-1]) > 0.85
    assert np.array_equal(result.objects > 0, result.mask > 0)
    assert iou(segment(sample.image[5], model).mask, sample.mitochondria[5]) > 0.75


def test_onnx_computes_what_torch_does_with_two_inputs(model):
    image = np.random.default_rng(0).normal(size=(1, 2, 48, 80)).astype(np.float32)
    expected = (
        Network.restore(model.training_result)(torch.tensor(image)).clamp(-6.5, 6.5).sigmoid()
    )
    session = onnxruntime.InferenceSession(model.files[FLOAT_FILE])
    assert np.allclose(session.run(None, {"image": image})[0], expected.detach(), atol=1e-4)


def test_tta_is_rotation_equivariant(sample, model):
    predictor = model.load_predictor(
        model.get_geometry(VoxelSize()), Compute(device="cpu", precision="float32")
    )
    images = sample.image[4:6, :96, :160].astype(np.float32)
    stats = measure_slice(Volume("", SlicedArray(sample.image)), 4)[0]
    upright = predictor.compute_probabilities(images, stats)
    rotated = predictor.compute_probabilities(np.rot90(images, 1, (1, 2)), stats)
    assert np.allclose(np.rot90(upright, 1, (1, 2)), rotated, atol=1e-4)


def test_tiles_equal_the_whole(sample, model, monkeypatch):
    stack = np.pad(sample.image[:4], [(0, 0), (0, 700), (0, 530)], "symmetric")
    stack[1, :, 500:] = 0
    options = {"probability": True, "compute": Compute(device="cpu")}
    whole = segment(stack, model, **options)
    monkeypatch.setattr(runners, "divide_memory", lambda *_: (3, 2**21))
    assert mitoshot.plan(stack, model, "mask.tif").blocks > 12
    tiled = segment(stack, model, **options)
    assert np.array_equal(tiled.probability, whole.probability)
    assert np.array_equal(tiled.mask, whole.mask)


def test_a_dry_run_chooses_the_device_for_the_whole_job_including_tta(sample, model, monkeypatch):
    requests = []
    monkeypatch.setattr(
        planning, "choose_device", lambda requested: requests.append(requested) or "cpu"
    )
    working_pixels = 4 * sample.image.size / model.manifest.scale**2
    for limit in (0.9 * working_pixels, 1.1 * working_pixels):
        monkeypatch.setattr(devices, "_MIN_GPU_PIXELS", limit)
        mitoshot.plan(sample.image, model, "mask.tif")
    assert requests == ["auto", "cpu"]


@pytest.mark.parametrize("shape", [(1, 1, 1), (2, 9, 9), (3, 40, 300)])
def test_any_size_keeps_its_shape(sample, model, shape):
    assert segment(sample.image[tuple(map(slice, shape))], model).mask.shape == shape


def test_brightness_blank_slices_and_type_change_nothing(sample, model):
    gains = np.linspace(100, 200, len(sample.image))[:, None, None]
    changed = np.pad((sample.image * gains + 900).astype(np.uint16), [(1, 1), (0, 0), (0, 0)])
    mask = segment(changed, model).mask
    assert not mask[[0, -1]].any()
    assert iou(mask[1:-1], segment(sample.image, model).mask) > 0.98


def create_neighbor_mean(runner, volume):
    (statistics,) = compute_stack_statistics(runner, [volume])
    return NeighborMean.create(statistics, statistics.get_z_sampling(40, skip_slices=False))


def test_neighbor_mean_is_aligned_and_in_slice_units(sample, runner):
    image = sample.image[0].astype(np.float32)
    stack = np.stack([np.roll(image, 8, 1), 3 * image + 50, np.roll(image, -12, 0)])
    stack[1, 200:204, 200:204] = 50
    neighbor_mean = create_neighbor_mean(runner, Volume("", SlicedArray(stack)))
    neighbor_mean = read_slice(neighbor_mean.open_reader(), 1)
    assert np.abs(neighbor_mean - 3 * image - 50)[20:-20, 20:-20].max() < 0.1 * stack[1].std()


@pytest.mark.parametrize("read_depth", [1, 4])
def test_neighbor_mean_reads_each_slice_once(sample, runner, read_depth):
    stack, read = sample.image, []

    def record_read(box):
        read.extend(range(box.start[0], box.stop[0]))
        return stack[box.slices]

    volume = Volume("", ComputedArray(stack.shape, stack.dtype, record_read))
    neighbor_mean = create_neighbor_mean(runner, volume)
    expected = [read_slice(neighbor_mean.open_reader(), z) for z in range(len(stack))]
    reader = neighbor_mean.open_reader(read_depth)
    read.clear()
    assert np.array_equal([read_slice(reader, z) for z in range(len(stack))], expected)
    assert read == list(range(len(stack)))


def test_separate_images_give_a_model_of_one_input(sample, brief_training):
    labels = dict(enumerate(get_end_labels(sample).values()))
    manifest = mitoshot.train([sample.image[0], sample.image[-1]], labels, training=HIGH).manifest
    assert (manifest.input_depth, manifest.inference.tta_rotations) == (1, 4)


def test_warm_start_preserves_inference_settings(sample, model, sample_model, brief_training):
    labels = {5: sample.mitochondria[5] > 0}
    updated = mitoshot.train(sample.image, labels, start=model)
    assert (updated.manifest.input_depth, updated.manifest.inference.tta_rotations) == (2, 4)
    assert iou(segment(sample.image, updated).mask, sample.mitochondria) > 0.8
    usual = mitoshot.train(sample.image, labels, start=sample_model, training=HIGH).manifest
    assert (usual.input_depth, usual.inference.tta_rotations) == (1, 1)


@pytest.mark.parametrize("change", [{"input_depth": 3}, {"input_depth": 1}])
def test_a_manifest_that_misstates_the_inputs_is_refused(sample, model, tmp_path, change):
    Model(replace(model.manifest, **change), model.files).save(tmp_path / "a.mitoshot")
    with pytest.raises(mitoshot.ModelError, match="damaged"):
        segment(sample.image, tmp_path / "a.mitoshot")


@pytest.mark.parametrize("device", GPUS)
def test_a_gpu_segments_like_the_cpu(sample, model, device):
    masks = (
        segment(sample.image, model, compute=Compute(device=name)).mask for name in (device, "cpu")
    )
    assert iou(*masks) > 0.98
