"""Drives the panel and the canvas with simulated input."""

import time

import napari
import numpy as np
from qtpy.QtCore import QPoint, Qt
from qtpy.QtGui import QGuiApplication
from qtpy.QtTest import QTest
from qtpy.QtWidgets import QApplication

LEFT = Qt.MouseButton.LeftButton


class WindowDriver:
    def __init__(self, viewer, panel):
        self.viewer, self.panel = viewer, panel

    @classmethod
    def create_window(cls):
        """The panel is opened as the Plugins menu does it."""
        viewer = napari.Viewer()
        viewer.window.resize(1400, 950)
        return cls(viewer, viewer.window.add_plugin_dock_widget("mitoshot")[1])

    @property
    def session(self):
        return self.panel.session

    @property
    def message(self):
        return self.panel.message.text()

    @property
    def list_items(self):
        return [self.panel.slices.item(row).text() for row in range(self.panel.slices.count())]

    @property
    def layer(self):
        return self.viewer.layers.selection.active

    def wait_until(self, condition=None):
        deadline = time.monotonic() + 600
        while True:
            QApplication.processEvents()
            if condition() if condition else not self.panel.tasks.busy:
                return
            assert time.monotonic() < deadline, self.message
            time.sleep(0.005)

    def open(self, path, **options):
        self.panel.open(path, **options)
        self.wait_until()

    def click_button(self, button):
        assert button.isEnabled(), button.text()
        assert button.isVisible(), button.text()
        button.click()
        self.wait_until()

    def select_item(self, combo_box, text):
        combo_box.setCurrentText(text)
        combo_box.activated.emit(combo_box.currentIndex())

    def go_to_slice(self, slice_index):
        self.viewer.dims.set_current_step(0, slice_index)

    def drag(self, *pixels):
        """Move the pressed mouse through these (y, x) pixels of the image."""
        QApplication.processEvents()
        canvas = self.viewer.window._qt_viewer.canvas.native
        camera, scale = self.viewer.scene.camera, self.session.layers.image.scale[1:]
        offsets = (np.array(pixels) * scale - camera.center[-2:]) * camera.zoom
        points = [canvas.rect().center() + QPoint(round(x), round(y)) for y, x in offsets]
        QTest.mousePress(canvas, LEFT, pos=points[0])
        for point in points[1:]:
            QTest.qWait(20)
            QTest.mouseMove(canvas, point)
        QTest.qWait(20)
        QTest.mouseRelease(canvas, LEFT, pos=points[-1])

    def paint_objects(self, slice_index, ids):
        """Paint the objects of `ids` in one edit."""
        self.go_to_slice(slice_index)
        self.click_button(self.panel.brush)
        y, x = np.nonzero(ids)
        self.layer.data_setitem((np.full(y.size, slice_index), y, x), ids[y, x].astype(np.uint16))

    def wait_until_saved(self):
        self.wait_until(lambda: not self.session.project.has_unsaved_changes)

    def get_prediction(self, slice_index):
        self.go_to_slice(slice_index)
        self.wait_until(lambda: slice_index in self.session.preview.slices)
        return self.session.layers.prediction.data[slice_index] > 0

    def copy_command(self, button):
        self.click_button(button)
        return QGuiApplication.clipboard().text()
