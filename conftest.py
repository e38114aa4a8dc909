import numpy as np
import pytest
import tifffile
from filelock import FileLock
from hypothesis import settings
from PIL import Image

import mitoshot
from benchmarks.common import DATA
from mitoshot.blocks.runner import open_runner
from mitoshot.core.options import Compute
from mitoshot.samples.synthetic import generate
from tests.helpers import get_end_labels, shorten_training

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def real_data():
    if not DATA.is_dir():
        pytest.skip(f"the real data are not at {DATA}; set MITOSHOT_DATA")
    return DATA


@pytest.fixture
def runner(tmp_path):
    with open_runner(tmp_path / "scratch", Compute(threads=2)) as runner:
        yield runner


@pytest.fixture(scope="session")
def sample():
    return generate((12, 384, 400), seed=1)


@pytest.fixture(scope="session")
def sample_model(sample, tmp_path_factory, worker_id):
    """The default method at low effort, from the sample's first and last slices."""
    base = tmp_path_factory.getbasetemp()
    # The test processes share one model.
    path = (base if worker_id == "master" else base.parent) / "sample.mitoshot"
    with FileLock(path.with_suffix(".lock")):
        if not path.exists():
            mitoshot.train(
                sample.image,
                {z: sample.mitochondria[z] for z in (0, len(sample.image) - 1)},
                training=mitoshot.Training(effort="low"),
                labelling=mitoshot.LabelOptions(label="ids"),
            ).save(path)
    return mitoshot.Model.load(path)


@pytest.fixture(scope="session")
def sample_mask(sample, sample_model):
    return mitoshot.segment(sample.image, sample_model).mask


@pytest.fixture(scope="session")
def sample_files(tmp_path_factory, sample, sample_model):
    """A directory with stack.tif, slices/, labels/, truth/ and model.mitoshot. Read only."""
    directory = tmp_path_factory.mktemp("sample")
    tifffile.imwrite(directory / "stack.tif", sample.image)
    for name in ("slices", "labels", "truth"):
        (directory / name).mkdir()
    for z, (image, ids) in enumerate(zip(sample.image, sample.mitochondria, strict=True)):
        tifffile.imwrite(directory / "slices" / f"slice{z}.tif", image)
        for name in ("truth", "labels") if z in (0, len(sample.image) - 1) else ("truth",):
            Image.fromarray(ids > 0).save(directory / name / f"slice{z}.png")
    sample_model.save(directory / "model.mitoshot")
    return directory


@pytest.fixture
def brief_training(monkeypatch):
    """A few steps of every round, for tests of all but accuracy."""
    shorten_training(monkeypatch.setitem)


@pytest.fixture(autouse=True)
def doctest_names(request, doctest_namespace):
    """Give docstring examples a generated stack, a model and an empty working directory."""
    if isinstance(request.node, pytest.DoctestItem):
        get_fixture = request.getfixturevalue
        sample, model = get_fixture("sample"), get_fixture("sample_model")
        get_fixture("monkeypatch").chdir(get_fixture("tmp_path"))
        get_fixture("brief_training")
        doctest_namespace.update(
            np=np, mitoshot=mitoshot, model=model, labels=get_end_labels(sample)
        )
        doctest_namespace.update(stack=sample.image, truth=sample.mitochondria)
