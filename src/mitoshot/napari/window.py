"""A napari window with the panel docked."""

import napari

from mitoshot.napari.panel import Panel


def open_window() -> Panel:
    viewer = napari.Viewer(title="mitoshot")
    panel = Panel(viewer)
    viewer.window.add_dock_widget(panel, name="mitoshot", add_vertical_stretch=False)
    return panel
