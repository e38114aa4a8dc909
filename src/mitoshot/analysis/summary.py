"""The summary table: a row for each stack or image, and one for each of its cells."""

from collections import Counter
from collections.abc import Sequence
from functools import partial

import numpy as np

from mitoshot.analysis.columns import get_size_column
from mitoshot.analysis.object_statistics import ObjectStatistics
from mitoshot.analysis.runs import Block, find_runs, read_cytoplasm, restore_ids
from mitoshot.analysis.source import MeasureSource
from mitoshot.analysis.table import Table
from mitoshot.core.arrays import Array
from mitoshot.core.mapper import Mapper


def count_reference_voxels(mapper: Mapper, statistics: ObjectStatistics) -> list[Counter[int]]:
    """For each source, count the voxels of its reference volume, by cell id.

    With cells, that is each cell's cytoplasm. Without, it is the imaged volume, under key 0.
    Excluded voxels are part of neither.
    """
    sources = statistics.sources
    totals = [
        Counter({0: source.imaged_voxels} if source.cells is None else {}) for source in sources
    ]
    blocks = [
        (index, box)
        for index, box in statistics.blocks
        if sources[index].cells is not None or sources[index].excluded is not None
    ]
    if blocks:
        results = mapper.stream("Measuring regions", partial(_count_block, sources), blocks)
        for counts, (index, _) in zip(results, blocks, strict=True):
            totals[index].update(counts)
    return totals


def build_summary(
    source: MeasureSource, table: Table, shares: Array, voxel_counts: Counter[int]
) -> Table:
    """Summarise one source's object table. With cells, objects outside them are left out."""
    all_rows = np.arange(len(table["id"]))
    if source.cells is None:
        groups, regions = [all_rows], ["all"]
        object_voxels, reference_voxels = (
            np.array([shares["voxels"].sum()]),
            np.array([voxel_counts[0]]),
        )
        reference = "imaged_area" if source.is_2d else "imaged_volume"
    else:
        # An edited object can lie in a cell that is excluded entirely.
        ids = np.array(sorted({*voxel_counts, *shares["cell"].tolist()} - {0}), np.int64)
        order = np.argsort(table["cell"], kind="stable")
        starts, stops = (np.searchsorted(table["cell"][order], ids, s) for s in ("left", "right"))
        groups = [all_rows[table["cell"] != 0]]
        groups += [order[start:stop] for start, stop in zip(starts, stops, strict=True)]
        regions = ["all", *(f"cell {cell}" for cell in restore_ids(ids))]
        shares_in_cells = shares[shares["cell"] != 0]
        object_voxels = np.bincount(
            np.searchsorted(ids, shares_in_cells["cell"]), shares_in_cells["voxels"], len(ids)
        )
        reference_voxels = np.array([voxel_counts[cell] for cell in ids.tolist()], np.int64)
        object_voxels, reference_voxels, reference = (
            np.r_[object_voxels.sum(), object_voxels],
            np.r_[reference_voxels.sum(), reference_voxels],
            "cytoplasm",
        )

    size, voxel_size = get_size_column(source)
    kind, size_unit = size.split("_")
    unit = f"{source.unit}{2 if source.is_2d else 3}"
    counts = np.array([len(group) for group in groups])
    uncut = [group[~table["cut_by_border"][group]] for group in groups]
    divisor = np.where(reference_voxels > 0, reference_voxels, np.nan)
    summary = {
        "region": np.array(regions),
        "count": counts,
        "count_uncut": np.array([len(group) for group in uncut]),
        f"number_density_per_{unit}": counts / (divisor * source.spacing.prod()),
        f"{kind}_fraction_of_{reference}": object_voxels / divisor,
        f"{reference}_{size_unit}": reference_voxels * voxel_size,
        f"total_{size}": object_voxels * voxel_size,
    }
    shape = "circularity" if source.is_2d else "sphericity"
    for name, column, statistic, min_count in (
        ("mean", size, np.mean, 1),
        ("sd", size, partial(np.std, ddof=1), 2),
        ("median", size, np.median, 1),
        ("median", shape, np.median, 1),
    ):
        values = [statistic(table[column][g]) if len(g) >= min_count else np.nan for g in uncut]
        summary[f"{name}_{column}"] = np.array(values, float)
    return summary


def _count_block(sources: Sequence[MeasureSource], block: Block) -> dict[int, int]:
    """Return the block's increments to the counts of `count_reference_voxels`."""
    source, box = sources[block[0]], block[1]
    cells = read_cytoplasm(source, box)
    if cells is None:
        assert source.excluded is not None
        return {0: -int(np.count_nonzero(source.excluded.read(box)))}
    if source.excluded is not None and source.excluded is not source.nucleus:
        cells = cells * (source.excluded.read(box) == 0)
    runs = find_runs(cells)
    ids, index = np.unique(runs["id"], return_inverse=True)
    voxels = np.bincount(index, runs["length"]).astype(np.int64)
    return dict(zip(ids.tolist(), voxels.tolist(), strict=True))
