"""The paper's Figure 4: the L1 coefficients of each VGG block, and what each C drops."""

import numpy as np

from mitoshot.models.paper.layers import get_feature_blocks
from mitoshot.models.paper.selection import fit_l1, standardize
from mitoshot.models.paper.training import extract_features
from mitoshot.studies.context import Row, StudyContext, StudyResult
from mitoshot.studies.figures import create_figure, get_column


def run_study(context: StudyContext) -> StudyResult:
    settings = context.training.paper
    samples = extract_features(
        context.build_training_set(min_held_out=0).examples, context.training, context.thread_count
    ).samples
    matrix, blocks = standardize(samples.features).matrix, get_feature_blocks(settings.blocks)
    block_masks = {str(block + 1): blocks == block for block in range(settings.blocks)}
    fits, linear = {}, None
    for c in sorted({*context.options.c_values, settings.c}):
        fits[c] = linear = fit_l1(
            matrix, samples.targets, c=c, threads=context.thread_count, start=linear
        )
    rows: list[Row] = []
    for c, fit in fits.items():
        for name, block_mask in (block_masks | {"all": blocks >= 0}).items():
            magnitudes = abs(fit.coefficients[block_mask])
            rows.append(
                {
                    "c": c,
                    "block": name,
                    "features": len(magnitudes),
                    "kept": int(np.count_nonzero(magnitudes)),
                    "dropped_share": float((magnitudes == 0).mean()),
                    "mean_abs_coefficient": float(magnitudes.mean()),
                }
            )

    figure, (coefficient_axes, dropped_axes) = create_figure(2, width=6)
    for index, name in enumerate([*block_masks, "all"]):
        block_rows = [row for row in rows if row["block"] == name]
        color, label = ("k", "All") if name == "all" else (f"C{index}", f"Block {name}")
        dropped_axes.plot(
            list(fits), 100 * get_column(block_rows, "dropped_share"), f"o-{color}", label=label
        )
        if name in block_masks:
            values = fits[settings.c].coefficients[block_masks[name]]
            coefficient_axes.vlines(np.flatnonzero(block_masks[name]), 0, values, color, lw=0.7)
    coefficient_axes.set(title=f"Coefficients at C = {settings.c:g}", xlabel="Standardised feature")
    dropped_axes.set(title="Features dropped (%)", xlabel="C", xscale="log", ylim=(0, 102))
    dropped_axes.legend(frameon=False)
    return StudyResult(rows, figure)
