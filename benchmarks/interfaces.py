"""Each command and function, on one small image and on a large stack."""

from pathlib import Path

import mitoshot
from benchmarks.common import LUCCHI, print_table, time_call, time_command, write_large_stack


def run(directory: Path) -> None:
    labels, model = LUCCHI.copy_labels(directory / "labels"), directory / "model.mitoshot"
    mask, objects, table_path = (
        directory / "mask.tif",
        directory / "objects.tif",
        directory / "objects.csv",
    )
    training_commands = {
        "train": ["train", LUCCHI.raw, "--labels", labels, "-o", model],
        "train --from": [
            "train",
            LUCCHI.raw,
            "--labels",
            labels,
            "--from",
            model,
            "-o",
            directory / "continued",
        ],
        "run": [
            "run",
            LUCCHI.raw,
            "--labels",
            labels,
            "-o",
            directory / "out",
            "--voxel-size",
            "5,5,5",
        ],
        "demo": ["demo", "-o", directory / "demo"],
    }
    rows = [
        [name, *(f"{value:.1f}" for value in time_command(*command_line))]
        for name, command_line in training_commands.items()
    ]
    print_table("Commands that train, on lucchi", ["Command", "Seconds", "Peak (MiB)"], rows)

    overwrite, reading = {"overwrite": True}, mitoshot.ImageOptions(voxel_size="5,5,5")
    columns = []
    for images, truth in (
        (LUCCHI.raw / "0050.png", LUCCHI.truth / "0050.png"),
        (
            write_large_stack(directory / "large.tif"),
            write_large_stack(directory / "truth.tif", truth=True),
        ),
    ):
        shared_arguments = [images, "--model", model, "--voxel-size", "5,5,5"]
        jobs = {
            "info": (["info", images], mitoshot.info, [images], {}),
            "suggest": (["suggest", *shared_arguments], mitoshot.suggest, [images, model], {}),
            "segment": (
                ["segment", *shared_arguments, "-o", mask],
                mitoshot.segment,
                [images, model, mask],
                overwrite,
            ),
            "segment --objects": (
                ["segment", *shared_arguments, "-o", mask, "--objects", objects],
                mitoshot.segment,
                [images, model, mask],
                overwrite | {"objects": objects, "reading": reading},
            ),
            "measure, of ids": (
                ["measure", objects, "-o", table_path],
                mitoshot.measure,
                [objects, table_path],
                overwrite,
            ),
            "measure, of a mask": (
                ["measure", mask, "-o", table_path],
                mitoshot.measure,
                [mask, table_path],
                overwrite,
            ),
            "evaluate": (
                ["evaluate", mask, "--truth", truth],
                mitoshot.evaluate,
                [mask, truth],
                {},
            ),
            "run --model": (
                ["run", *shared_arguments, "-o", directory / "result"],
                mitoshot.run,
                [images, None, directory / "result"],
                overwrite | {"model": model, "reading": reading},
            ),
        }
        columns += zip(*(_time_command_and_function(*job) for job in jobs.values()), strict=True)
    header = ["Job", "One slice: command", "Python", "100 × 1728 × 2022: command", "Python"]
    print_table("Seconds", header, list(zip(jobs, *columns, strict=True)))


def _time_command_and_function(command_line, function, arguments, options) -> tuple[str, str]:
    """The second Python call is timed, so its imports are not counted."""
    function(*arguments, **options)
    python_seconds = time_call(lambda: function(*arguments, **options))[1]
    return (
        f"{time_command(*command_line, *['--overwrite'] * ('-o' in command_line))[0]:.2f}",
        f"{python_seconds:.2f}",
    )
