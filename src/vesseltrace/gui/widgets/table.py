"""A sortable view of a pandas table of any length."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from qtpy.QtCore import QAbstractTableModel, Qt
from qtpy.QtWidgets import QAbstractItemView, QTableView

from ...measurement.definitions import format_column_name, format_value

if TYPE_CHECKING:
    import pandas as pd

Role = Qt.ItemDataRole
NO_SORT_COLUMN = -1
ROW_HEIGHT_PIXELS = 20
COLUMN_WIDTH_SAMPLE_ROW_COUNT = 10  # measuring every row of a long table would be slow


class DataFrameModel(QAbstractTableModel):
    """A read-only Qt table model of a DataFrame.

    Parameters
    ----------
    tooltips : mapping of str to str
        The definitions of the rows and the columns, by name.

    Attributes
    ----------
    frame : DataFrame or None
        The table, with its rows in the displayed order.
    """

    def __init__(self, tooltips: Mapping[str, str]) -> None:
        super().__init__()
        self.frame: pd.DataFrame | None = None
        self._tooltips = tooltips
        self._sort_column_index = NO_SORT_COLUMN
        self._sort_order = Qt.SortOrder.AscendingOrder

    def set_frame(self, frame: pd.DataFrame | None) -> None:
        """Replace the table, and keep the sort order."""
        self.frame = frame
        self.sort(self._sort_column_index, self._sort_order)

    def sort(self, column: int, order: Qt.SortOrder = Qt.SortOrder.AscendingOrder) -> None:
        """Sort the rows stably by the column with index `column`."""
        self.beginResetModel()
        self._sort_column_index = column
        self._sort_order = order
        if self.frame is not None and column != NO_SORT_COLUMN:
            is_ascending = order == Qt.SortOrder.AscendingOrder
            self.frame = self.frame.sort_values(self.frame.columns[column], ascending=is_ascending, kind="stable")
        self.endResetModel()

    def rowCount(self, *_: Any) -> int:
        """Return the number of rows."""
        return 0 if self.frame is None else self.frame.shape[0]

    def columnCount(self, *_: Any) -> int:
        """Return the number of columns."""
        return 0 if self.frame is None else self.frame.shape[1]

    def data(self, index: Any, role: int = Role.DisplayRole) -> str | None:
        """Return a cell's text. For any other role, such as the tooltip, return that of its row."""
        if self.frame is None or role != Role.DisplayRole:
            return self.headerData(index.row(), Qt.Orientation.Vertical, role)
        return format_value(self.frame.iat[index.row(), index.column()])

    def headerData(self, section: int, orientation: Qt.Orientation, role: int = Role.DisplayRole) -> str | None:
        """Return the title or the tooltip of a row or a column."""
        if self.frame is None or role not in (Role.DisplayRole, Role.ToolTipRole):
            return None
        names = self.frame.columns if orientation == Qt.Orientation.Horizontal else self.frame.index
        name = str(names[section])
        if role == Role.ToolTipRole:
            return self._tooltips.get(name)
        return format_column_name(name)


def create_table_view(model: DataFrameModel) -> QTableView:
    """Create a compact view of `model` in which one row can be selected."""
    view = QTableView(selectionBehavior=QAbstractItemView.SelectionBehavior.SelectRows)
    view.setSelectionMode(QAbstractItemView.SelectionMode.SingleSelection)
    view.setModel(model)
    view.verticalHeader().setDefaultSectionSize(ROW_HEIGHT_PIXELS)
    view.horizontalHeader().setStretchLastSection(True)
    view.horizontalHeader().setResizeContentsPrecision(COLUMN_WIDTH_SAMPLE_ROW_COUNT)
    view.setFocusPolicy(Qt.FocusPolicy.NoFocus)  # key events must reach the viewer
    return view
