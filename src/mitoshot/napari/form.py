"""The panel's widgets and their layout. `Panel` connects their signals."""

from qtpy.QtCore import Qt
from qtpy.QtWidgets import (
    QAbstractButton,
    QCheckBox,
    QComboBox,
    QFormLayout,
    QFrame,
    QHBoxLayout,
    QLabel,
    QLineEdit,
    QListWidget,
    QProgressBar,
    QPushButton,
    QScrollArea,
    QSizePolicy,
    QVBoxLayout,
    QWidget,
)

import mitoshot
from mitoshot.napari.project import STRUCTURES

_LAYOUTS = {"decide from the images": None, "one stack (--stack)": True, "--separate images": False}
_EFFORTS = {"Quick": "low", "Normal": "normal", "Thorough (several minutes)": "high"}
_FIELD_PLACEHOLDERS = {
    "voxel_size": "Z,Y,X in nm, such as 50,4.6,4.6",
    "ignore_strip": "such as bottom:60",
    "axes": "such as ZYX",
    "key": "an array in an HDF5 or Zarr file",
}
_MIN_WIDTH, _LIST_HEIGHT = 420, 68


class ImageOptionsForm(QWidget):
    """The fields are named after the command-line options, which error messages cite."""

    def __init__(self) -> None:
        super().__init__()
        self.fields = {
            name: QLineEdit(placeholderText=hint) for name, hint in _FIELD_PLACEHOLDERS.items()
        }
        self.stack = _create_combo_box(*_LAYOUTS)
        self.reopen = QPushButton("Open again with these")
        form = QFormLayout(self)
        form.setContentsMargins(0, 0, 0, 0)
        for name, field in self.fields.items():
            form.addRow(f"--{name.replace('_', '-')}", field)
        form.addRow("A folder is", self.stack)
        form.addRow(self.reopen)

    def get_options(self) -> mitoshot.ImageOptions:
        texts = {name: field.text().strip() or None for name, field in self.fields.items()}
        return mitoshot.ImageOptions(stack=_LAYOUTS[self.stack.currentText()], **texts)

    def set_options(self, options: mitoshot.ImageOptions) -> None:
        for name, field in self.fields.items():
            value = getattr(options, name) or ""
            # A voxel size given in Python is a sequence.
            is_text = isinstance(value, str)
            field.setText(value if is_text else ",".join(str(step or "") for step in value))
        self.stack.setCurrentIndex(list(_LAYOUTS.values()).index(options.stack))


class Form(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self.open_file, self.open_directory = QPushButton("Open file…"), QPushButton("Open folder…")
        self.options_toggle = QPushButton("Options")
        self.options_toggle.setCheckable(True)
        self.import_layer = _create_button(
            "Use the image in the viewer", "Open its file in this panel, replacing the layer"
        )
        self.reading = ImageOptionsForm()
        self.dataset_description = _create_label(
            "Open a stack, a folder of slices, or a result folder."
        )

        self.structure, self.annotation_mode = (
            _create_combo_box(*STRUCTURES),
            _create_combo_box("outlines", "scribbles"),
        )
        self.suggest = _create_button(
            "Suggest a slice", "Go to the slice that is most worth labelling"
        )
        self.hint = _create_label()
        self.brush, self.erase = QPushButton("Paint"), QPushButton("Erase")
        self.polygon = _create_button(
            "Polygon", "Click around an object, and double-click to close it"
        )
        self.new_object = _create_button("New id", "For an object that touches another (M)")
        self.pick = _create_button("Pick id", "Click an object, to paint more of it")
        self.background = QPushButton("Background")
        self.finished = QCheckBox("Finished: every object on this slice is painted")
        self.slices = QListWidget()
        self.slices.setFixedHeight(_LIST_HEIGHT)
        self.save_location = _create_label()

        self.effort = _create_combo_box(*_EFFORTS)
        self.effort.setCurrentText("Normal")
        self.train = _create_button("Train", "Train a new model on the labelled slices")
        self.preview = QCheckBox("Show the prediction while scrolling")
        self.accept = _create_button(
            "Accept this slice", "Add the prediction to this slice's labels"
        )
        self.update_model = _create_button("Update model", "Continue training the current model")

        self.run = QPushButton("Segment everything")
        self.open_result, self.report = QPushButton("Open result…"), QPushButton("Open report")
        self.copy_run = _create_button("Copy run command", "Segment with this model on a cluster")
        self.copy_train = _create_button("Copy train command", "Train on these labels on a cluster")

        self.message = _create_label()
        self.progress, self.cancel = QProgressBar(), QPushButton("Cancel")
        self._build_layout()

    def get_training_options(self) -> mitoshot.Training:
        return mitoshot.Training(effort=_EFFORTS[self.effort.currentText()])  # type: ignore[arg-type]

    def show_message(self, text: str, *, error: bool = False) -> None:
        self.message.setText(text)
        self.message.setStyleSheet(
            "color: white; background: #a32b2b; padding: 6px" if error else "padding: 6px"
        )

    def _build_layout(self) -> None:
        self.steps = [
            _create_step(
                "1  Open",
                [self.open_file, self.open_directory, self.options_toggle],
                [self.import_layer],
                [self.reading],
                [self.dataset_description],
            ),
            _create_step(
                "2  Label two slices",
                [self.structure, self.annotation_mode, self.suggest],
                [self.hint],
                [self.brush, self.background, self.polygon, self.erase],
                [self.new_object, self.pick],
                [self.finished],
                [self.slices],
                [self.save_location],
            ),
            _create_step("3  Train", [self.effort, self.train]),
            _create_step("4  Check and correct", [self.preview], [self.accept, self.update_model]),
            _create_step(
                "5  Segment and measure",
                [self.run],
                [self.report, self.open_result],
                [self.copy_run, self.copy_train],
            ),
        ]
        steps = QWidget()
        column = QVBoxLayout(steps)
        column.setContentsMargins(0, 0, 4, 0)
        for step in self.steps:
            column.addWidget(step)
        column.addStretch()
        scroll = self.scroll_area = QScrollArea(widgetResizable=True)
        scroll.setFrameShape(QFrame.Shape.NoFrame)
        scroll.setWidget(steps)
        self.progress_row = QWidget()
        QVBoxLayout(self.progress_row).addLayout(_create_row([self.progress, self.cancel]))
        # Messages are outside the scroll area, so that they are always visible.
        main_layout = QVBoxLayout(self)
        for widget, stretch in ((scroll, 1), (self.message, 0), (self.progress_row, 0)):
            main_layout.addWidget(widget, stretch)
        self.setMinimumWidth(_MIN_WIDTH)
        self.setSizePolicy(QSizePolicy.Policy.Preferred, QSizePolicy.Policy.Expanding)
        # Space pans the view, so a clicked widget must not take the keyboard focus.
        for widget_type in (QAbstractButton, QComboBox, QListWidget):
            for widget in self.findChildren(widget_type):
                widget.setFocusPolicy(Qt.FocusPolicy.TabFocus)
        self.reading.hide()
        self.options_toggle.toggled.connect(self.reading.setVisible)


def _create_label(text: str = "") -> QLabel:
    label = QLabel(text, wordWrap=True, textFormat=Qt.TextFormat.PlainText)
    label.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
    # A long path must not widen the panel.
    label.setMinimumWidth(1)
    return label


def _create_button(text: str, tooltip: str) -> QPushButton:
    button = QPushButton(text)
    button.setToolTip(tooltip)
    return button


def _create_combo_box(*items: str) -> QComboBox:
    combo_box = QComboBox()
    combo_box.addItems(items)
    return combo_box


def _create_row(widgets: list[QWidget]) -> QHBoxLayout:
    row = QHBoxLayout()
    for widget in widgets:
        row.addWidget(widget)
    return row


def _create_step(title: str, *rows: list[QWidget]) -> QWidget:
    step = QWidget()
    column = QVBoxLayout(step)
    column.setContentsMargins(0, 0, 0, 6)
    column.setSpacing(4)
    column.addWidget(QLabel(f"<b>{title}</b>"))
    for row in rows:
        column.addLayout(_create_row(row))
    return step
