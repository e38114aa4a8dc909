"""A project's layers in the viewer."""

from collections.abc import Callable, Iterator
from typing import Any

import napari
import numpy as np
from napari.layers import Labels
from napari.utils.colormaps import CyclicLabelColormap, DirectLabelColormap
from qtpy.QtCore import QTimer

import mitoshot
from mitoshot.napari.annotation import BACKGROUND, OBJECT, Annotation
from mitoshot.napari.edits import find_unused_ids
from mitoshot.napari.preview import BOUNDARY, INTERIOR
from mitoshot.napari.project import Project
from mitoshot.napari.result import LoadedResult
from mitoshot.napari.stacks import Array, LazyStack
from mitoshot.napari.table import ObjectTable

# napari's 3D and side views read every slice of every layer.
_MAX_3D_VOXELS = 2**28
_PREDICTION_COLORS = {INTERIOR: (1, 0.85, 0, 0.15), BOUNDARY: (1, 0.85, 0, 1)}
_SCRIBBLE_COLORS = {OBJECT: (1, 0.2, 0.8, 1), BACKGROUND: (0.1, 0.6, 1, 0.6)}
# napari's first default colours are hard to see on tissue. Yellow is reserved for predictions.
_ID_COLORS = (
    "#ff3d9a",
    "#00c8ff",
    "#3ddc6e",
    "#ff7a28",
    "#a878ff",
    "#00e0c8",
    "#ff4040",
    "#4a80ff",
)
_TABLE_HEIGHT = 170


class ProjectLayers:
    def __init__(
        self,
        viewer: napari.Viewer,
        project: Project,
        get_prediction: Callable[[int], Array | None],
        on_error: Callable[[Exception], None],
    ) -> None:
        self.viewer, self._project, self._on_error = viewer, project, on_error
        self._scale_options = _get_scale_options(project.dataset)
        self._label_layers: dict[Annotation, Labels] = {}
        self.objects: Labels | None = None
        self.table: ObjectTable | None = None
        images = LazyStack.from_dataset(project.dataset, on_error)
        self._is_2d_only = images.size > _MAX_3D_VOXELS or project.dataset.separate
        self._reset_to_2d()
        images.is_read_blocked = self._is_view_unsupported
        self.image = viewer.add_image(
            images,
            name=project.images.name,
            rgb=False,
            contrast_limits=_compute_contrast_limits(images.get_slice(images.shape[0] // 2)),
            **self._scale_options,
        )
        self.image.locked = True
        self.prediction = self._add_labels_layer(
            LazyStack(images.shape, np.uint8, get_prediction),
            "prediction",
            _PREDICTION_COLORS,
            opacity=1,
        )
        self.prediction.editable = False
        viewer.dims.axis_labels = (*viewer.dims.axis_labels[:-3], "z", "y", "x")
        viewer.canvas.overlays.scale_bar.visible = True
        viewer.canvas.overlays.text.update(
            {"visible": True, "font_size": 11, "box": True, "position": "top_left"}
        )
        viewer.reset_view()
        for event in (viewer.dims.events.ndisplay, viewer.dims.events.order):
            event.connect(self._enforce_2d_view)

    @property
    def current_index(self) -> int:
        """Index of the displayed slice."""
        z = round(self.viewer.dims.point[-3] / self.image.scale[0])
        return int(np.clip(z, 0, len(self._project.slices) - 1))

    def go_to_slice(self, slice_index: int) -> None:
        self.viewer.dims.set_point(self.viewer.dims.ndim - 3, slice_index * self.image.scale[0])

    def set_caption(self, text: str) -> None:
        self.viewer.canvas.overlays.text.text = text

    def fit_contrast(self) -> None:
        limits = _compute_contrast_limits(self.image.data.get_slice(self.current_index))
        self.image.contrast_limits_range = self.image.contrast_limits = limits

    def get_label_layer(self, annotation: Annotation) -> Labels:
        layer = self._label_layers.get(annotation)
        if layer is None or layer not in self.viewer.layers:
            colors = _SCRIBBLE_COLORS if annotation.scribbled else None
            name = f"{annotation.directory.name} {annotation.directory.parent.name}"
            layer = self._label_layers[annotation] = self._add_labels_layer(
                annotation.stack, name, colors, opacity=0.5
            )
            layer.events.n_edit_dimensions.connect(_enforce_2d_brush)
            if not annotation.scribbled:
                layer.bind_key("M", lambda _: self.select_unused_id(annotation), overwrite=True)
            layer.mouse_drag_callbacks.append(_select_brush_after_pick)
        return layer

    def find_annotation(self, layer: object) -> Annotation | None:
        return next((key for key, value in self._label_layers.items() if value is layer), None)

    def select_tool(self, annotation: Annotation, mode: str, value: int | None = None) -> None:
        """Show only the layer of `annotation`, and set its `mode` and label `value`."""
        layer = self.get_label_layer(annotation)
        for label_layer in self._label_layers.values():
            label_layer.visible = label_layer is layer
        if self.objects is not None and mode != "pan_zoom":
            self.objects.visible = False
        self.viewer.layers.selection.active = layer
        layer.selected_label = value or layer.selected_label or 1
        layer.mode = mode

    def select_unused_id(self, annotation: Annotation) -> None:
        mode = "polygon" if self.get_label_layer(annotation).mode == "polygon" else "paint"
        self.select_tool(
            annotation, mode, int(find_unused_ids(annotation.get_mask(self.current_index))[0])
        )

    def replace_mask(self, annotation: Annotation, slice_index: int, mask: Array) -> bool:
        """Replace a slice as one undo step. Return whether any pixel changed."""
        y, x = np.nonzero(mask != annotation.get_mask(slice_index))
        coordinates = (np.full(y.size, slice_index), y, x)
        layer = self.get_label_layer(annotation)
        # napari cannot draw on a hidden layer, and setting `visible` resets the mode.
        if not layer.visible:
            layer.visible = True
        layer.data_setitem(coordinates, mask[y, x].astype(annotation.stack.dtype))
        return bool(y.size)

    def show_result(self, result: LoadedResult) -> None:
        self._remove_result()
        for layer in self._label_layers.values():
            layer.visible = False
        stack = LazyStack.from_dataset(result.source.objects, self._on_error)
        objects = self.objects = self._add_labels_layer(
            stack, f"objects of {result.source.directory.name}", opacity=0.55
        )
        objects.editable = False
        table = self.table = ObjectTable(result.table)
        dock = self.viewer.window.add_dock_widget(
            table, name="Objects", area="bottom", add_vertical_stretch=False
        )
        table.setMinimumHeight(_TABLE_HEIGHT)
        dock.destroyed.connect(lambda: self._clear_table_reference(table))
        ids, slice_offsets = result.table["id"].to_numpy(), np.array(result.slice_offsets)

        def show_object(row: int) -> None:
            slice_index, y, x = result.get_centroid(row)
            self.go_to_slice(slice_index)
            self.viewer.scene.camera.center = tuple(objects.scale * (slice_index, y, x))
            objects.selected_label, objects.show_selected_label = int(ids[row]), True
            objects.visible = True
            self.viewer.layers.selection.active = objects

        def on_click(layer: Labels, event: Any) -> Iterator[None]:
            start = np.array(event.pos)
            yield
            while event.type == "mouse_move":
                yield
            if np.abs(event.pos - start).max() > 3 or self.table is not table:
                return
            value = layer.get_value(event.position, world=True) or 0
            slice_offset = self.current_index - self._project.slices[self.current_index][1]
            rows = np.flatnonzero((ids == value) & (slice_offsets == slice_offset))
            table.select_object(int(rows[0]) if rows.size else None)
            layer.selected_label, layer.show_selected_label = int(value), bool(rows.size)

        table.row_selected.connect(show_object)
        objects.mouse_drag_callbacks.append(on_click)
        self.viewer.reset_view()

    def close(self) -> None:
        """Remove the layers, since edits to them would no longer be saved."""
        for event in (self.viewer.dims.events.ndisplay, self.viewer.dims.events.order):
            event.disconnect(self._enforce_2d_view)
        self._remove_result()
        for layer in (*self._label_layers.values(), self.prediction, self.image):
            self._remove_layer(layer)
        self.set_caption("")

    def _add_labels_layer(
        self, stack: LazyStack, name: str, colors: dict[Any, Any] | None = None, *, opacity: float
    ) -> Labels:
        colormap = (
            DirectLabelColormap(color_dict={None: "red", 0: "transparent", **colors})
            if colors
            else CyclicLabelColormap(colors=["transparent", *_ID_COLORS])
        )
        stack.is_read_blocked = self._is_view_unsupported
        layer = self.viewer.add_labels(
            stack, name=name, colormap=colormap, opacity=opacity, **self._scale_options
        )
        layer.locked = True
        return layer

    def _remove_layer(self, layer: Any) -> None:
        if layer in self.viewer.layers:
            layer.locked = False
            self.viewer.layers.remove(layer)

    def _remove_result(self) -> None:
        if self.table is not None:
            self.viewer.window.remove_dock_widget(self.table)
        if self.objects is not None:
            self._remove_layer(self.objects)
        self.objects = self.table = None

    def _is_view_unsupported(self) -> bool:
        """Checked on each read, since napari slices layers before a plugin can reject a view."""
        dims = self.viewer.dims
        return self._is_2d_only and sorted(dims.displayed) != [dims.ndim - 2, dims.ndim - 1]

    def _enforce_2d_view(self) -> None:
        if self._is_view_unsupported():
            QTimer.singleShot(0, self._reset_to_2d)
            self._on_error(
                mitoshot.InputError("3D and side views are off for large or separate images.")
            )

    def _reset_to_2d(self) -> None:
        self.viewer.dims.ndisplay = 2
        self.viewer.dims.order = tuple(range(self.viewer.dims.ndim))

    def _clear_table_reference(self, table: ObjectTable) -> None:
        if self.table is table:
            self.table = None


def _enforce_2d_brush(event: Any) -> None:
    """A 3D brush would also label the adjacent slices."""
    if event.source.n_edit_dimensions != 2:
        event.source.n_edit_dimensions = 2


def _select_brush_after_pick(layer: Labels, event: Any) -> Iterator[None]:
    yield
    while event.type == "mouse_move":
        yield
    if layer.mode == "pick" and layer.selected_label:
        layer.mode = "paint"


def _get_scale_options(dataset: mitoshot.Dataset) -> dict[str, Any]:
    """Return a scale in nm if all volumes share a pixel size. An unknown z step equals x."""
    sizes = {volume.voxel_size for volume in dataset.volumes}
    z, y, x = dataset.volumes[0].voxel_size
    if len(sizes) > 1 or y is None or x is None:
        return {}
    return {"scale": (z or x, y, x), "units": "nm"}


def _compute_contrast_limits(pixels: Array) -> tuple[float, float]:
    sample = pixels[::3, ::3].astype(np.float64)
    values = sample[np.isfinite(sample)]
    low, high = np.percentile(values, (0.1, 99.9)) if values.size else (0, 0)
    return (low, high) if high > low else (low, low + 255)
