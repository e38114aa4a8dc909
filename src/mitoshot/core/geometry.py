"""Conversions between raw pixels, working pixels and a predictor's output pixels."""

from dataclasses import dataclass

from mitoshot.core.box import Triple, ceil_div, to_triple

# Tile origins are multiples of this many working pixels. Every network's total stride divides it.
GRID = 16


@dataclass(frozen=True)
class Geometry:
    """The scale, output stride and receptive field of a predictor.

    Attributes
    ----------
    tile_step
        Raw (rows, columns) per grid step. Integers make resampling identical in every tile.
    output_stride
        Working pixels per output pixel.
    receptive_radius
        Radius of an output pixel's receptive field, in working pixels.
    """

    tile_step: tuple[int, int]
    output_stride: int
    receptive_radius: int

    @classmethod
    def at(cls, scale: tuple[float, float], output_stride: int, receptive_radius: int) -> Geometry:
        """Return the geometry nearest to `scale`, the (y, x) raw pixels per working pixel."""
        rows, columns = (max(round(factor * GRID), 1) for factor in scale)
        return cls((rows, columns), output_stride, receptive_radius)

    @property
    def grid(self) -> Triple:
        """One grid step in raw voxels."""
        return (1, *self.tile_step)

    @property
    def output_step(self) -> Triple:
        """One grid step in output pixels."""
        return (1, GRID // self.output_stride, GRID // self.output_stride)

    @property
    def output_pixel_size(self) -> tuple[float, float]:
        """Raw (rows, columns) per output pixel."""
        rows, columns = (step * self.output_stride / GRID for step in self.tile_step)
        return rows, columns

    @property
    def halo(self) -> Triple:
        """Raw voxels of context that a tile needs, rounded up to a multiple of the grid step."""
        rows, columns = (
            ceil_div(self.receptive_radius * step // GRID + 2, step) * step
            for step in self.tile_step
        )
        return 0, rows, columns

    def to_output(self, position: Triple) -> Triple:
        """Convert a grid-aligned `position` from raw voxels to output pixels."""
        return _convert_position(position, self.grid, self.output_step)

    def to_raw(self, position: Triple) -> Triple:
        """Convert a grid-aligned `position` from output pixels to raw voxels."""
        return _convert_position(position, self.output_step, self.grid)


def _convert_position(position: Triple, source_step: Triple, target_step: Triple) -> Triple:
    axes = zip(position, source_step, target_step, strict=True)
    return to_triple(coordinate // source * target for coordinate, source, target in axes)
