import csv
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from safetensors.numpy import save_file

from mitoshot.cli import main
from mitoshot.core.box import Box
from mitoshot.core.errors import InputError, LabelError, OutputError
from mitoshot.core.options import Compute
from mitoshot.io.options import ImageOptions
from mitoshot.models.paper.samples import Patch
from mitoshot.models.paper.settings import PaperSettings
from mitoshot.models.settings import Training
from mitoshot.models.weights import RESNET18, load_weights
from mitoshot.studies.context import StudyContext
from mitoshot.studies.grid import split_folds
from mitoshot.studies.options import StudyOptions
from mitoshot.studies.study import study
from tests.models.test_paper import generate_discs, write_random_weights

SMALL = PaperSettings(patches=4, patch_size=48, pixels=300, blocks=2, trees=10, rate=0.3)
IMAGES, MASKS = map(np.stack, zip(*map(generate_discs, range(4)), strict=True))


@pytest.fixture(scope="module")
def training(tmp_path_factory):
    """Random VGG-16 weights, which are small, and the pretrained weights of finetune."""
    weights = write_random_weights(tmp_path_factory.mktemp("weights"))
    save_file(load_weights(RESNET18, None, ("",)), weights / f"{RESNET18.name}.safetensors")
    return Training(method="paper", weights=weights, paper=SMALL)


@pytest.fixture
def run_study(tmp_path, training):
    """Run a study, and check that its files match its return value."""

    def run_study(
        kind, images=IMAGES, masks=MASKS, *, training=training, overwrite=False, **options
    ):
        rows = study(
            kind,
            images,
            dict(enumerate(masks)),
            tmp_path / "out",
            options=StudyOptions(**options),
            training=training,
            reading=ImageOptions(stack=True),
            compute=Compute(threads=1),
            overwrite=overwrite,
        )
        with (tmp_path / "out" / f"{kind}.csv").open() as file:
            csv_rows = list(csv.DictReader(file))
        assert [list(row) for row in csv_rows] == [list(row) for row in rows]
        with Image.open(tmp_path / "out" / f"{kind}.png") as figure:
            assert np.asarray(figure).std() > 10
        return rows

    return run_study


def test_splits_are_distinct_and_summarized(run_study):
    *splits, mean, deviation = run_study("splits", IMAGES[:3], MASKS[:3], repeats=5)
    assert sorted(row["trained_on"] for row in splits) == ["0, 1", "0, 2", "1, 2"]
    values = [row["iou"] for row in splits]
    assert min(values) > 0.85
    assert (mean["iou"], deviation["iou"]) == pytest.approx(
        (np.mean(values), np.std(values, ddof=1))
    )


def test_only_unseen_slices_are_scored(run_study):
    # The truth of the middle slices is wrong; scoring a training slice would raise the IoU.
    masks = MASKS.copy()
    masks[1:3] = ~MASKS[1:3] & MASKS[::3]
    (row,) = run_study("curve", masks=masks, patch_counts=(4,))
    assert row["iou"] < 0.03


def test_copy_of_training_slice_is_not_scored(run_study):
    with pytest.raises(LabelError, match="copy of one that was trained on"):
        run_study("curve", IMAGES[[0, 0, 1]], MASKS[[0, 0, 1]], patch_counts=(2,))


def test_curve_has_a_point_per_patch_count(run_study):
    rows = run_study("curve", patch_counts=(6, 1))
    assert [row["patches"] for row in rows] == [1, 6]
    assert 0.5 < rows[0]["iou"] < rows[1]["iou"]


@pytest.fixture
def scored_models(monkeypatch):
    """The models that a study scores, in order."""
    models, evaluate_model = [], StudyContext.evaluate_model

    def record_model(self, model, slices):
        models.append(model)
        return evaluate_model(self, model, slices)

    monkeypatch.setattr(StudyContext, "evaluate_model", record_model)
    return models


def test_finetune_curve_trains_only_on_its_patches(
    run_study, training, brief_training, scored_models, monkeypatch
):
    pixel_counts, train_model = [], StudyContext.train_model

    def record_training_set(self, training_set):
        pixel_counts.append(sum(example.label_mask.sum() for example in training_set.examples))
        assert all(labels.volume.shape[0] == 1 for labels in training_set.labels)
        return train_model(self, training_set)

    monkeypatch.setattr(StudyContext, "train_model", record_training_set)
    rows = run_study("curve", training=replace(training, method="finetune"), patch_counts=(1, 2))
    assert pixel_counts == [48 * 48, 2 * 48 * 48]
    assert [model.manifest.method for model in scored_models] == ["finetune"] * 2
    assert [len(model.manifest.trained_on) for model in scored_models] == [1, 2]
    assert min(row["iou"] for row in rows) > 0.5


def test_ablation_scores_and_times_each_component(run_study, brief_training, scored_models):
    rows = run_study("ablation", score_slices=1)
    names = ["L1-LR only (C = 10)", "XGB only", "L1-LR + XGB", "finetune"]
    assert [row["component"] for row in rows] == names
    assert [model.manifest.method for model in scored_models] == ["paper"] * 3 + ["finetune"]
    assert len({row["iou"] for row in rows}) == 4
    assert min(row["iou"] for row in rows[:3]) > 0.85
    assert rows[3]["iou"] > 0.5
    assert all(row["train_s"] > 0 and row["image_224_s"] > 0 for row in rows)


@pytest.mark.parametrize("kind", ["splits", "panels", "oneshot"])
def test_study_trains_finetune_by_default(run_study, brief_training, monkeypatch, kind):
    methods, train_model = [], StudyContext.train_model

    def record_method(self, training_set):
        model = train_model(self, training_set)
        methods.append(model.manifest.method)
        return model

    monkeypatch.setattr(StudyContext, "train_model", record_method)
    rows = run_study(kind, training=Training(paper=SMALL), repeats=1)
    assert methods == ["finetune"]
    assert rows[0]["iou"] > 0.5


def test_smaller_c_selects_fewer_features(run_study):
    rows = run_study("sparsity", c_values=(1e-6, 0.01))
    assert [row["features"] for row in rows] == [128, 256, 384] * 3
    kept = np.array([row["kept"] for row in rows]).reshape(3, 3)
    assert (kept[:, 0] + kept[:, 1] == kept[:, 2]).all()
    assert 0 == kept[0, 2] < kept[1, 2] < kept[2, 2]


def test_grid_marks_best_point(run_study):
    rows = run_study("grid", tree_counts=(1, 12), depths=(1, 3))
    assert [(row["depth"], row["trees"]) for row in rows] == [(1, 1), (1, 12), (3, 1), (3, 12)]
    (best,) = (row for row in rows if row["best"])
    assert best["accuracy"] == max(row["accuracy"] for row in rows) > 0.95


def test_grid_scores_on_held_out_fold(run_study):
    images = IMAGES[:2].copy()
    images[1] = 230 - images[1].clip(max=230)
    (row,) = run_study("grid", images, MASKS[:2], tree_counts=(10,), depths=(3,))
    assert row["iou"] < 0.3


def test_patches_of_one_image_share_a_fold():
    patches = [Patch(index, Box.of((1, 8, 8)), np.arange(3)) for index in (5, 0, 2, 5, 0, 2)]
    assert split_folds(patches) == [[0, 1, 3, 4], [2, 5]]


def test_panels_show_an_unseen_slice(run_study):
    rows = run_study("panels")
    assert {row["slice"] for row in rows} == {"2"}
    assert min(row["iou"] for row in rows) > 0.85


def test_oneshot_reports_empty_mask_baseline(run_study):
    model, empty = run_study("oneshot")
    assert (model["trained_on"], model["slices_scored"]) == ("0", 3)
    assert model["iou"] > 0.8
    assert empty["accuracy"] == pytest.approx(1 - MASKS[1:].mean(), abs=0.003)


def test_existing_results_require_overwrite(run_study, tmp_path):
    first = run_study("sparsity", c_values=(1.0,))
    with pytest.raises(OutputError, match="--overwrite"):
        run_study("sparsity")
    assert len(run_study("sparsity", c_values=(0.1,), overwrite=True)) == 2 * len(first)
    assert {path.name for path in (tmp_path / "out").iterdir()} == {"sparsity.csv", "sparsity.png"}


def test_invalid_study_raises_and_writes_nothing(run_study, tmp_path):
    with pytest.raises(LabelError, match="needs 3 labelled slices"):
        run_study("ablation", masks=MASKS[:2])
    with pytest.raises(InputError, match="Two folds need"):
        run_study("grid", train_slices=1)
    with pytest.raises(InputError, match="no study context"):
        run_study("context")
    with pytest.raises(InputError, match="--patch-counts must be above 0"):
        run_study("curve", patch_counts=(0, 2))
    assert not (tmp_path / "out").exists()


def test_command_prints_table(tmp_path, training, capsys):
    for directory, planes in (("raw", IMAGES), ("truth", MASKS * np.uint8(255))):
        (tmp_path / directory).mkdir()
        for z, plane in enumerate(planes):
            Image.fromarray(plane).save(tmp_path / directory / f"{z}.png")
    path_arguments = [
        "--truth",
        tmp_path / "truth",
        "-o",
        tmp_path / "out",
        "--weights",
        training.weights,
    ]
    size_arguments = (
        "--separate --threads 1 --c-values 0.01 0.1 --paper.blocks 1 --paper.pixels 100"
    )
    main(
        [
            "study",
            "sparsity",
            *map(str, [tmp_path / "raw", *path_arguments]),
            *size_arguments.split(),
        ]
    )
    rows = list(csv.DictReader(capsys.readouterr().out.splitlines()))
    assert [row["c"] for row in rows if row["block"] == "all"] == ["0.01", "0.1", "1"]
    assert (tmp_path / "out" / "sparsity.png").is_file()
