"""A real scheduler and worker processes, on loopback."""

import logging
import os
import signal

import numpy as np
import pytest

import mitoshot
from mitoshot import Compute, InputError, Segmenting
from mitoshot.blocks.runner import open_runner
from mitoshot.core.arrays import read_all
from mitoshot.io.images import open_masks
from tests.helpers import cli

distributed = pytest.importorskip("distributed")


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "threads_per_worker": 1}
    with (
        distributed.LocalCluster(n_workers=2, **options) as cluster,
        cluster.get_client() as cluster_client,
    ):
        yield cluster_client


def read_voxels(path):
    return read_all(open_masks(path).volumes[0].data)


def test_workers_load_the_model_once(client, sample_files, sample_mask, tmp_path, capsys):
    def count_loads(dask_worker):
        from mitoshot import Model

        load, dask_worker.load_count = Model.load_predictor, 0

        def load_and_count(*arguments, **keywords):
            dask_worker.load_count += 1
            return load(*arguments, **keywords)

        Model.load_predictor = load_and_count

    client.run(count_loads)
    model, mask = sample_files / "model.mitoshot", tmp_path / "mask.zarr"
    arguments = ["segment", sample_files / "slices", "--model", model, "-o", mask]
    arguments += ["--no-check-images", "--scheduler", client.scheduler.address]
    assert cli(capsys, *arguments)[0] == 0
    assert np.array_equal(read_voxels(mask), sample_mask)
    assert max(client.run(lambda dask_worker: dask_worker.load_count).values()) == 1


def test_killed_worker_does_not_change_result(client, sample, sample_files, tmp_path):
    worker_pids = list(client.run(os.getpid).values())[:1]

    def kill_worker(title, done, total):
        if title == "Segmenting" and done == 2:
            os.kill(worker_pids.pop(), signal.SIGTERM if os.name == "nt" else signal.SIGKILL)

    stack, model = sample_files / "stack.tif", sample_files / "model.mitoshot"
    central = Segmenting(within=sample.cells > 0, cell="central")
    with mitoshot.reporting(kill_worker):
        result = mitoshot.run(
            stack,
            None,
            tmp_path,
            model=model,
            segmenting=central,
            compute=Compute(scheduler=client),
        )
    assert not worker_pids
    assert result.mask.name == "mask.ome.zarr"
    local = mitoshot.segment(stack, model, objects=True, segmenting=central)
    assert np.array_equal(read_voxels(result.mask), local.mask)
    assert np.array_equal(read_voxels(result.objects), local.objects)
    assert result.measurements.count == len(np.unique(local.objects)) - 1


def test_invalid_scheduler_address_is_rejected(sample, sample_model, tmp_path):
    with pytest.raises(InputError, match="scheduler"):
        mitoshot.segment(
            sample.image, sample_model, tmp_path / "m.zarr", compute=Compute(scheduler="no://such")
        )


def test_scheduler_without_workers_is_reported_and_awaited(tmp_path, caplog):
    def start_worker(*_):
        if "Waiting for workers" in caplog.text:
            cluster.scale(1)

    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "processes": False}
    with (
        caplog.at_level(logging.INFO, "mitoshot"),
        distributed.LocalCluster(n_workers=0, protocol="tcp", **options) as cluster,
        open_runner(tmp_path, Compute(scheduler=cluster.scheduler_address)) as runner,
        mitoshot.reporting(start_worker),
    ):
        assert list(runner.stream("Counting", abs, [-1, -2])) == [1, 2]
    assert caplog.text.count("Waiting for workers") == 1


def test_workers_disable_telemetry(tmp_path):
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "n_workers": 1}
    with (
        distributed.LocalCluster(env={"ORT_DISABLE_TELEMETRY": "0"}, **options) as cluster,
        open_runner(tmp_path, Compute(scheduler=cluster.scheduler_address)) as runner,
    ):
        assert list(runner.stream("Reading", os.getenv, ["ORT_DISABLE_TELEMETRY"])) == ["1"]
