import threading
from functools import partial
from math import prod

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mitoshot import Compute, InputError, OutputError
from mitoshot.blocks.resources import divide_memory, get_thread_count
from mitoshot.blocks.runner import open_runner
from mitoshot.blocks.stage import Stage, fit_block
from mitoshot.core.arrays import SlicedArray, read_all
from mitoshot.core.box import Box

sizes = st.tuples(*[st.integers(1, 9)] * 3)


@given(sizes, sizes, st.data())
def test_any_box_of_a_stage_round_trips(tmp_path_factory, shape, block, data):
    values = np.arange(prod(shape)).reshape(shape)
    stage = Stage(shape, values.dtype, block, SlicedArray(values).read)
    with open_runner(tmp_path_factory.mktemp("stage"), Compute(threads=2)) as runner:
        _, stored = runner.run("Copying", [stage, stage])
    start = [data.draw(st.integers(0, n - 1)) for n in shape]
    box = Box.of(data.draw(sizes)).move(start).clip(Box.of(shape))
    assert np.array_equal(stored.read(box), values[box.slices])


@given(
    st.tuples(st.integers(1, 500), st.integers(1, 30_000), st.integers(1, 30_000)),
    st.integers(10**6, 10**8),
    st.integers(0, 40),
    st.sampled_from([1, 8, 16]),
)
def test_blocks_fit_their_budget_and_grid(shape, voxels, halo, step):
    block = fit_block(shape, voxels, depth=4, halo=(2, halo, halo), grid=(1, step, step))
    assert block[1] % step == block[2] % step == 0
    read = (min(b + 2 * h, n) for b, h, n in zip(block, (2, halo, halo), shape, strict=True))
    assert prod(read) <= voxels


def test_retry_computes_only_missing_blocks(tmp_path):
    def compute(calls, fail_at, box):
        if box.start[0] == fail_at:
            raise RuntimeError
        calls.append(box.start[0])
        return np.full(box.shape, box.start[0])

    def run_stage(calls, fail_at):
        stage = Stage((10, 2, 2), np.dtype(int), (1, 2, 2), partial(compute, calls, fail_at))
        with open_runner(tmp_path, Compute(threads=1)) as runner:
            return read_all(runner.run("Counting", [stage])[0])

    first, second = [], []
    with pytest.raises(RuntimeError):
        run_stage(first, 6)
    assert run_stage(second, None)[:, 0, 0].tolist() == list(range(10))
    assert first[:6] == list(range(6))
    assert sorted(first + second) == list(range(10))


def test_stream_bounds_pending_calls(runner):
    started = []
    results = runner.stream("Counting", started.append, range(1000))
    next(results)
    results.close()
    assert len(started) <= 5


def test_single_thread_limit_is_respected(tmp_path):
    with open_runner(tmp_path, Compute(threads=1)) as runner:
        assert len(set(runner.stream("", lambda _: threading.get_ident(), range(50)))) == 1


def test_batch_job_cpu_limit_is_respected(monkeypatch):
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "1")
    assert get_thread_count(Compute()) == 1
    assert get_thread_count(Compute(threads=3)) == 3


@pytest.mark.parametrize(
    ("memory", "limit"),
    [("2GiB", 2**31), ("600MB", 6e8), ("8 gb", 8e9), ("1.5G", 1.5e9), (10**9, 1e9)],
)
def test_memory_is_divided_among_workers(memory, limit):
    worker_count, block_bytes = divide_memory(Compute(memory=memory), 256)
    assert limit / 3 < worker_count * block_bytes < limit


@pytest.mark.parametrize("memory", ["lots", "4", "100MB", "-2GiB", "2iB", ""])
def test_invalid_memory_is_rejected(memory):
    with pytest.raises(InputError, match="--memory"):
        divide_memory(Compute(memory=memory), 2)


@pytest.mark.parametrize(
    "damage",
    [lambda _: b"", lambda content: content[:-9], lambda content: content[:-40] + bytes(40)],
    ids=["empty", "truncated", "zeroed"],
)
def test_damaged_block_is_recomputed(tmp_path, damage):
    def compute(index):
        computed.append(index)
        return np.full(100, index + 1)

    computed = []
    with open_runner(tmp_path, Compute(threads=1)) as runner:
        path = runner.map("Counting", compute, range(3)).get_path(1)
    path.write_bytes(damage(path.read_bytes()))
    with open_runner(tmp_path, Compute(threads=1)) as runner:
        assert (runner.map("Counting", compute, range(3))[1] == 2).all()
    assert computed == [0, 1, 2, 1]


def test_block_damaged_during_run_raises_output_error(runner):
    results = runner.map("Counting", np.ones, [3])
    results.get_path(0).write_bytes(b"")
    with pytest.raises(OutputError, match="damaged"):
        results[0]
