"""The paper's experiments on vnc, at a size that takes two cores about eight minutes."""

from dataclasses import replace
from pathlib import Path

from benchmarks.common import VNC, print_table, time_call
from mitoshot.models.paper.settings import PaperSettings
from mitoshot.models.settings import Training
from mitoshot.studies.options import StudyKind, StudyOptions
from mitoshot.studies.study import study

PUBLISHED = PaperSettings()
SMALLER = PaperSettings(pixels=1000, trees=100)
FOUR_SLICES = StudyOptions(score_slices=4, repeats=4, patch_counts=(1, 2, 6, 20))
RUNS: dict[StudyKind, tuple[PaperSettings, StudyOptions]] = {
    "ablation": (PUBLISHED, FOUR_SLICES),
    "splits": (SMALLER, FOUR_SLICES),
    "curve": (replace(PUBLISHED, trees=100), FOUR_SLICES),
    "sparsity": (PUBLISHED, FOUR_SLICES),
    "grid": (replace(PUBLISHED, pixels=1000), FOUR_SLICES),
    "panels": (SMALLER, FOUR_SLICES),
    "oneshot": (PUBLISHED, StudyOptions()),
}


def run(directory: Path) -> None:
    for kind, (settings, options) in RUNS.items():
        training = Training(method="paper", paper=settings)
        rows, seconds = time_call(
            lambda kind=kind, options=options, training=training: study(
                kind, VNC.raw, VNC.truth, directory / "studies", options=options, training=training
            )
        )
        description = f"{settings.pixels} pixels a patch, {settings.trees} trees, {seconds:.0f} s"
        formatted_rows = [
            [f"{value:.4g}" if isinstance(value, float) else value for value in row.values()]
            for row in rows
        ]
        print_table(f"study {kind} on vnc ({description})", list(rows[0]), formatted_rows)
