"""The table of a result's objects."""

from typing import Any

import numpy as np
import pandas as pd
from qtpy.QtCore import QAbstractTableModel, Qt, Signal  # type: ignore[attr-defined]
from qtpy.QtWidgets import QAbstractItemView, QTableView


class _TableModel(QAbstractTableModel):
    """Formats only visible values. `order` maps view rows to rows of the data frame."""

    def __init__(self, table: pd.DataFrame) -> None:
        super().__init__()
        self._table = table
        self.order = np.arange(len(table))

    def rowCount(self, parent: Any = None) -> int:
        return len(self._table)

    def columnCount(self, parent: Any = None) -> int:
        return len(self._table.columns)

    def data(self, index: Any, role: int = Qt.ItemDataRole.DisplayRole) -> Any:
        if role != Qt.ItemDataRole.DisplayRole:
            return None
        value = self._table.iat[self.order[index.row()], index.column()]
        return "" if pd.isna(value) else f"{value:.5g}" if isinstance(value, float) else str(value)

    def headerData(self, section: int, orientation: Qt.Orientation, role: int = 0) -> Any:
        is_column_title = (
            role == Qt.ItemDataRole.DisplayRole and orientation == Qt.Orientation.Horizontal
        )
        return self._table.columns[section] if is_column_title else None

    def sort(self, column: int, order: Qt.SortOrder = Qt.SortOrder.AscendingOrder) -> None:
        self.beginResetModel()
        ascending = order == Qt.SortOrder.AscendingOrder
        values = self._table.iloc[:, column].sort_values(ascending=ascending, kind="stable")
        self.order = values.index.to_numpy()
        self.endResetModel()


class ObjectTable(QTableView):
    """`row_selected` and `select_object` use data frame rows, however the view is sorted."""

    row_selected = Signal(int)

    def __init__(self, table: pd.DataFrame) -> None:
        super().__init__()
        # Without a voxel size most columns are empty, and would hide the others.
        self._model = _TableModel(table.dropna(axis="columns", how="all") if len(table) else table)
        self.setModel(self._model)
        self.setSelectionBehavior(QAbstractItemView.SelectionBehavior.SelectRows)
        self.setSelectionMode(QAbstractItemView.SelectionMode.SingleSelection)
        self.verticalHeader().hide()
        self.horizontalHeader().setSortIndicator(0, Qt.SortOrder.AscendingOrder)
        self.horizontalHeader().setResizeContentsPrecision(20)
        self.setSortingEnabled(True)
        self.resizeColumnsToContents()
        self.selectionModel().selectionChanged.connect(self._emit_selected_row)

    def select_object(self, row: int | None) -> None:
        """Select `row`, or clear the selection, without emitting `row_selected`."""
        self.blockSignals(True)
        if row is None:
            self.clearSelection()
        else:
            self.selectRow(int(np.flatnonzero(self._model.order == row)[0]))
        self.blockSignals(False)

    def _emit_selected_row(self) -> None:
        for index in self.selectionModel().selectedRows():
            self.row_selected.emit(int(self._model.order[index.row()]))
