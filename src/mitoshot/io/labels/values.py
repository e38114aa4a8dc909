"""Label values as users write and read them: integers, colours and material names."""

from collections.abc import Mapping

import numpy as np
from PIL import ImageColor

from mitoshot.core.arrays import Array, read_all
from mitoshot.core.errors import LabelError
from mitoshot.io.grey import GreyArray

MAX_PACKED_COLOR = 0x10000FF
_MAX_LISTED_VALUES = 12


def parse_value(text: str, option: str, mask_name: str, materials: Mapping[str, int]) -> int:
    """Convert a material name, an integer or a colour to a label value."""
    text = text.strip()
    folded = {name.casefold(): value for name, value in materials.items()}
    if text.casefold() in folded:
        return materials.get(text, folded[text.casefold()])
    if text.removeprefix("-").isdecimal():
        return int(text)
    try:
        red, green, blue = ImageColor.getrgb(text)[:3]
    except ValueError:
        raise LabelError(
            f"{option} {text} is not an integer, a colour or a material of {mask_name} "
            f"({', '.join(materials) or 'it has none'})."
        ) from None
    color_image = GreyArray(option, np.array([[[red, green, blue]]], np.uint8), "YXS", exact=True)
    return int(read_all(color_image).item())


def format_values(values: Array, materials: Mapping[str, int]) -> str:
    names = {value: name for name, value in materials.items()}
    listed = values[:_MAX_LISTED_VALUES].tolist()
    formatted = [names.get(value, format_value(value)) for value in listed]
    suffix = " and others" if values.size > len(listed) else ""
    return f"the {'materials' if names else 'values'} {', '.join(formatted)}{suffix}"


def format_value(value: float) -> str:
    if value % 1:
        return f"{value:g}"
    is_color = 0xFFFF < value <= MAX_PACKED_COLOR
    return f"#{int(value) & 0xFFFFFF:06x}" if is_color else str(int(value))
