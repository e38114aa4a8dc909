import subprocess
import sys

import numpy as np
import onnxruntime
import pytest
import torch

import mitoshot
from mitoshot import Compute, InputError, LabelOptions, Training
from mitoshot.core.arrays import SlicedArray
from mitoshot.core.dataset import Volume
from mitoshot.core.geometry import Geometry
from mitoshot.imaging.intensity import measure_slice
from mitoshot.models.device import choose_device
from mitoshot.models.example import Example
from mitoshot.models.finetune.conventions import FLOAT_FILE
from mitoshot.models.finetune.export import to_onnx
from mitoshot.models.finetune.gpu import TorchPredictor
from mitoshot.models.finetune.network import GEOMETRY, Network
from mitoshot.models.finetune.optimizer import Adam
from mitoshot.models.scale import compute_object_width, compute_working_scale
from tests.helpers import GPUS, disc, get_end_labels, iou


def make_example(ids):
    return Example("one", np.zeros(ids.shape), ids.astype(np.int32), ids >= 0, None)


@pytest.mark.parametrize(
    ("side", "radius", "scale"), [(1024, 20, 2), (1024, 4, 1), (1024, 300, 4), (2048, 40, 4)]
)
def test_working_scale_follows_object_width(side, radius, scale):
    ids = disc((side, side), (400, 400), radius) * 1
    ids[5, 5], ids[9, 9] = 2, 3
    assert compute_working_scale([make_example(ids)], width=20) == scale


def test_touching_objects_are_measured_separately():
    ids = np.zeros((200, 200), int)
    ids[50:150, 60:80], ids[50:150, 80:100] = 1, 2
    assert compute_object_width([make_example(ids)]) == pytest.approx(20, abs=1)


def test_onnx_matches_torch(sample_model):
    image = np.random.default_rng(0).normal(size=(1, 1, 48, 80)).astype(np.float32)
    expected = (
        Network.restore(sample_model.training_result)(torch.tensor(image))
        .clamp(-6.5, 6.5)
        .sigmoid()
    )
    session = onnxruntime.InferenceSession(sample_model.files[FLOAT_FILE])
    assert np.allclose(session.run(None, {"image": image})[0], expected.detach(), atol=1e-4)


def test_receptive_radius_covers_receptive_field():
    network = Network(1).eval()
    with torch.no_grad():
        for parameter in network.parameters():
            parameter.abs_()
    network.pool = torch.nn.AvgPool2d(3, 2, 1)
    image = torch.ones(1, 1, 16, 512, requires_grad=True)
    network(image)[
        ..., 256 // GEOMETRY.output_stride : 272 // GEOMETRY.output_stride
    ].sum().backward()
    seen = np.flatnonzero(image.grad.abs().sum((0, 1, 2)))
    assert (
        GEOMETRY.receptive_radius - 32
        < max(256 - seen[0], seen[-1] - 271)
        <= GEOMETRY.receptive_radius
    )


def test_int8_agrees_with_float32(sample, sample_model, sample_mask):
    exact = mitoshot.segment(sample.image, sample_model, compute=Compute(precision="float32"))
    assert iou(exact.mask, sample_mask) > 0.985


@pytest.mark.parametrize("device", ["cpu", *GPUS])
@pytest.mark.parametrize("ratio", [1, 1.3, 2, 0.5])
def test_the_torch_predictor_agrees_with_onnx(sample, sample_model, device, ratio):
    onnx = sample_model.load_predictor(
        Geometry.at((ratio, ratio), 2, 152), Compute(device="cpu", precision="float32")
    )
    side = 384 // onnx.geometry.tile_step[0] * onnx.geometry.tile_step[0]
    block = sample.image[:3, :side, :side].copy()
    block[1, :60], block[2] = 0, 9
    stats = [measure_slice(Volume("", SlicedArray(block)), z)[0] for z in range(3)]
    predicted = TorchPredictor(sample_model.training_result, onnx.geometry, device, "auto").predict(
        [block], stats
    )
    assert np.abs(predicted.astype(int) - onnx.predict([block], stats)).mean() < 0.5


@pytest.mark.parametrize("device", GPUS)
def test_a_gpu_trains_and_segments_like_the_cpu(sample, device):
    on_gpu = Compute(device=device)
    model = mitoshot.train(sample.image, get_end_labels(sample), compute=on_gpu)
    mask = mitoshot.segment(sample.image, model, compute=on_gpu).mask
    assert iou(mask, sample.mitochondria) > 0.8
    assert (
        iou(mask, mitoshot.segment(sample.image, model, compute=Compute(device="cpu")).mask) > 0.98
    )


@pytest.mark.parametrize("device", ["gpu", "cuda:99"])
def test_unavailable_device_is_refused(device):
    with pytest.raises(InputError, match="device"):
        choose_device(device)


def test_only_large_jobs_probe_for_gpu(sample, sample_model, monkeypatch):
    calls = []
    monkeypatch.setattr("mitoshot.models.device._may_have_gpu", lambda: calls.append(1))
    mitoshot.segment(sample.image, sample_model)
    assert not calls
    monkeypatch.setattr("mitoshot.models.device._MIN_GPU_PIXELS", 1000)
    mitoshot.segment(sample.image, sample_model)
    assert calls


def test_the_same_seed_gives_the_same_file(sample, brief_training):
    state = torch.get_rng_state()
    first, again, other = (
        mitoshot.train(sample.image, get_end_labels(sample), training=Training(seed=seed)).archive
        for seed in (3, 3, 4)
    )
    assert first == again != other
    assert torch.equal(state, torch.get_rng_state())


def test_training_without_bfloat16(sample, brief_training):
    model = mitoshot.train(
        sample.image, get_end_labels(sample), compute=Compute(precision="float32")
    )
    assert model.manifest.recipe["trained_in"].startswith("float32")


def test_scribbles_give_the_objects_size(sample):
    from scipy.ndimage import distance_transform_edt

    scribbles = {}
    for z, mask in get_end_labels(sample).items():
        lines = np.zeros(mask.shape, bool)
        lines[::40] = lines[:, ::40] = True
        background = lines & (distance_transform_edt(~mask) > 2)
        scribbles[z] = ((distance_transform_edt(mask) > 9) + 2 * background).astype(np.uint8)
    training = Training(effort="low")
    model = mitoshot.train(
        sample.image, scribbles, training=training, labelling=LabelOptions(scribbles="1,2")
    )
    assert 20 < model.manifest.sizes.width < 45
    assert iou(mitoshot.segment(sample.image, model).mask[1:-1], sample.mitochondria[1:-1]) > 0.7


def test_training_from_patches(sample):
    patches, masks = [], {}
    for z, mask in get_end_labels(sample).items():
        for top, left, side in ((0, 0, 190), (190, 10, 160), (20, 200, 150), (180, 180, 200)):
            masks[len(patches)] = mask[top : top + side, left : left + side]
            patches.append(sample.image[z, top : top + side, left : left + side])
    model = mitoshot.train(patches, masks, training=Training(effort="low"))
    assert iou(mitoshot.segment(sample.image, model).mask[1:-1], sample.mitochondria[1:-1]) > 0.7


def test_warm_start_preserves_accuracy_and_scale(sample, sample_model):
    labels = {5: sample.mitochondria[5] > 0}
    model = mitoshot.train(
        sample.image, labels, start=sample_model, training=Training(effort="low")
    )
    assert [item.name for item in model.manifest.trained_on] == ["0", "11", "5"]
    assert model.manifest.scale == sample_model.manifest.scale
    assert iou(mitoshot.segment(sample.image, model).mask[6:-1], sample.mitochondria[6:-1]) > 0.8


def test_validation_excludes_scored_labels(sample, brief_training, monkeypatch):
    from mitoshot.training import cross_validation as validation

    pairs, score = [], validation.score_slice

    def spy(model, labels, compute):
        pairs.append((labels.name, sorted(item.name for item in model.manifest.trained_on)))
        return score(model, labels, compute)

    monkeypatch.setattr(validation, "score_slice", spy)
    training = Training(effort="low", validate=True)
    with pytest.raises(InputError, match="three or more"):
        mitoshot.train(sample.image, get_end_labels(sample), training=training)
    labels = get_end_labels(sample) | {5: sample.mitochondria[5] > 0}
    model = mitoshot.train(sample.image, labels, training=training)
    assert pairs == [("0", ["11", "5"]), ("5", ["0", "11"]), ("11", ["0", "5"])]
    assert model.manifest.validation.slices == ("0", "5", "11")


def test_warm_start_preserves_structure(sample, brief_training):
    cells = {z: sample.cells[z] for z in (0, 11)}
    options = {"labelling": LabelOptions(label="ids")}
    first = mitoshot.train(sample.image, cells, training=Training(structure="cell"), **options)
    assert mitoshot.train(sample.image, cells, start=first, **options).manifest.structure == "cell"


def test_onnx_export_refuses_unknown_module():
    network = Network(2).eval()
    network.pool = torch.nn.AvgPool2d(3, 2, 1)
    with pytest.raises(NotImplementedError, match="AvgPool2d"):
        to_onnx(network)


def test_adam_matches_published_update_rule():
    parameters, expected = [torch.ones(3, 2), torch.ones(4)], np.ones(10)
    adam, mean, square = Adam(parameters), 0, 0
    for step, gradient in enumerate(np.random.default_rng(0).normal(size=(5, 10)), 1):
        halves = torch.tensor(gradient / 2).float().split([6, 4])
        shard = {p: half.view(p.shape) for p, half in zip(parameters, halves, strict=True)}
        adam.step(0.5, [shard, shard])
        mean, square = 0.9 * mean + 0.1 * gradient, 0.99 * square + 0.01 * gradient**2
        expected -= 0.006 * mean / (1 - 0.9**step) / np.sqrt(square / (1 - 0.99**step))
    assert np.allclose(torch.cat([p.flatten() for p in parameters]), expected)


def test_training_loads_no_triton_and_exits_quietly(sample_files):
    script = """
import sys
import mitoshot
from mitoshot.models.finetune import hyperparameters
from mitoshot.training import training_score
hyperparameters.ROUNDS["normal"] = (2, 2)
training_score._MIN_IOU = 0
hyperparameters.SELF_TRAINING["normal"] = hyperparameters.SelfTraining(8, 2, 1, 0.6)
mitoshot.train("slices", "labels")
assert not {"triton", "torch._dynamo"} & set(sys.modules)
"""
    process = subprocess.run(
        [sys.executable, "-c", script], cwd=sample_files, capture_output=True, text=True
    )
    assert (process.returncode, process.stderr) == (0, "")


@pytest.fixture
def broken_gpu(monkeypatch):
    """torch lists a device whose tensors hold no data, so that a real trial step fails."""
    monkeypatch.setattr("mitoshot.models.device._may_have_gpu", lambda: True)
    monkeypatch.setattr("mitoshot.models.device._MIN_GPU_PIXELS", 0)
    monkeypatch.setattr("mitoshot.models.device._list_gpus", lambda: ["meta", "cuda:99"])


def test_auto_falls_back_to_cpu(
    sample, sample_model, sample_mask, broken_gpu, brief_training, caplog
):
    caplog.set_level("INFO", "mitoshot")
    assert np.array_equal(mitoshot.segment(sample.image, sample_model).mask, sample_mask)
    assert caplog.text.count("Using the CPU instead") == 1
    model = mitoshot.train(sample.image, get_end_labels(sample))
    assert model.manifest.recipe["trained_in"].endswith("on cpu")


def test_named_gpu_that_cannot_run_is_refused(broken_gpu):
    with pytest.raises(InputError, match="cannot run the network"):
        choose_device("cuda:99")


def test_trial_step_passes_on_working_device():
    from mitoshot.models.device import _find_failure

    assert _find_failure("cpu") is None
