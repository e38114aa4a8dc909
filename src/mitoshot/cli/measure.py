from pathlib import Path

import mitoshot
from mitoshot.cli import options
from mitoshot.cli.terminal import print_message


def measure(
    objects: Path,
    /,
    *,
    output: options.Output,
    label: str | None = None,
    images: Path | None = None,
    nucleus: Path | None = None,
    cells: Path | None = None,
    meshes: Path | None = None,
    overwrite: options.Overwrite = False,
    reading: options.ReadingGroup = options.CliImageOptions(),
    compute: options.ComputeGroup = options.CliCompute(),
) -> None:
    """Measure each object of a mask, an id volume or a result, and summarise them.

    Example: mitoshot measure out/objects.tif -o table.csv --voxel-size 50,4.6,4.6

    Parameters
    ----------
    objects
        Object ids, or a binary mask, whose touching objects are split by their shape, or a
        directory that run wrote.
    output
        A .csv file with a row for each object. NAME_summary.csv is written beside it.
    label
        The objects' value or colour, or "ids". Needed only if that is ambiguous.
    images
        The grey images, for mean intensities.
    nucleus
        A mask of the nuclei, for distances and to leave them out of the cytoplasm.
    cells
        A mask or ids of the cells, for a summary of each.
    meshes
        Also write the objects' surfaces to this .ply file, for 3D viewers.
    """
    # Imported here, so that --help does not wait for SciPy.
    from mitoshot.analysis.measurements import get_summary_path

    measurements = mitoshot.measure(
        objects,
        output,
        label=label,
        images=images,
        nucleus=nucleus,
        cells=cells,
        meshes=meshes,
        reading=reading,
        compute=compute,
        overwrite=overwrite,
    )
    cut_count = measurements.objects["cut_by_border"].sum()
    print_message(
        f"Objects: {measurements.count}. "
        f"Cut by the border, and left out of size statistics: {cut_count}."
    )
    print(*filter(None, (output, get_summary_path(output), meshes)), sep="\n")
