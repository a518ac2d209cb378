"""The Measure dock's tables and histogram, and their links to the skeleton's selection and colors."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

import numpy as np
from qtpy.QtCore import QModelIndex, QObject, Qt
from qtpy.QtGui import QPixmap
from qtpy.QtWidgets import QLabel, QTabWidget

from ...measurement.definitions import SEGMENT_DEFINITIONS, SUMMARY_DEFINITIONS, format_column_name
from ..layers import drawing
from ..widgets.controls import create_combo_box, create_label
from ..widgets.dock import Dock
from ..widgets.table import NO_SORT_COLUMN, DataFrameModel, create_table_view

if TYPE_CHECKING:
    from ...measurement.stack_measurements import StackMeasurements
    from ...project.editor import GraphEditor

NO_COLUMN_ITEM = "as in the Edit dock"
COLUMNS_BY_TITLE = {format_column_name(name): name for name in SEGMENT_DEFINITIONS}
DEFAULT_HISTOGRAM_COLUMN = "mean_diameter_um"
HISTOGRAM_HEIGHT_INCHES = 1.55
MIN_TABS_HEIGHT_PIXELS = 190
MIN_VIEW_WIDTH_VOXELS = 150
VIEW_MARGIN_FACTOR = 1.5  # the view's width over the segment's extent


class MeasureResultsSection(QObject):
    """Displays one stack's measurements.

    Attributes
    ----------
    measurements : StackMeasurements or None
        The displayed measurements.
    """

    def __init__(self, dock: Dock) -> None:
        super().__init__(dock)
        self._session = dock.session
        self._renderer = dock.renderer
        self.measurements: StackMeasurements | None = None
        self.incompleteness_label = create_label()
        self.incompleteness_label.hide()
        self.tab_widget = self._create_tabs()
        self.column_combo_box = create_combo_box(
            NO_COLUMN_ITEM, *COLUMNS_BY_TITLE, tooltip="The measurement for the skeleton's colours and the histogram"
        )
        self.legend_label = create_label()
        dock.form.addRow(self.incompleteness_label)
        dock.form.addRow(self.tab_widget)
        dock.add_row(self.column_combo_box, self.legend_label, label="Colour")
        dock.add_cleanup(partial(self._renderer.set_color_function, None))
        self.segment_table.clicked.connect(self._on_row_clicked)
        self.column_combo_box.currentIndexChanged.connect(self._update_colors_and_histogram)
        self.tab_widget.currentChanged.connect(self._update_colors_and_histogram)

    def _create_tabs(self) -> QTabWidget:
        self.summary_model = DataFrameModel(SUMMARY_DEFINITIONS)
        summary_table = create_table_view(self.summary_model)
        summary_table.horizontalHeader().hide()
        self.segment_model = DataFrameModel(SEGMENT_DEFINITIONS)
        self.segment_table = create_table_view(self.segment_model)
        self.segment_table.horizontalHeader().setSortIndicator(NO_SORT_COLUMN, Qt.SortOrder.AscendingOrder)
        self.segment_table.setSortingEnabled(True)
        self.histogram_label = QLabel(alignment=Qt.AlignmentFlag.AlignCenter)
        tab_widget = QTabWidget(minimumHeight=MIN_TABS_HEIGHT_PIXELS)
        tab_widget.addTab(summary_table, "Summary")
        tab_widget.addTab(self.segment_table, "Segments")
        tab_widget.addTab(self.histogram_label, "Histogram")
        return tab_widget

    def show_measurements(self, measurements: StackMeasurements | None) -> None:
        """Display `measurements`, or clear the tables, the histogram and the colors if it is None."""
        self.measurements = measurements
        incompleteness = measurements.incompleteness if measurements else None
        self.incompleteness_label.setText(f"⚠ {incompleteness}" if incompleteness else "")
        self.incompleteness_label.setVisible(bool(incompleteness))
        self.summary_model.set_frame(measurements.make_overview() if measurements else None)
        self.segment_model.set_frame(measurements.graph_measurements.segments if measurements else None)
        self.segment_table.resizeColumnsToContents()
        self._update_colors_and_histogram()

    def select_row_of_selection(self, editor: GraphEditor) -> None:
        """Select the row of the edge that was last clicked, or else that of the middle selected edge."""
        segments = self.segment_model.frame
        if self.measurements is None or segments is None:
            return
        edges = editor.clicked_edges
        if not len(edges):
            middle_index = len(editor.selected_edges) // 2
            edges = editor.selected_edges[middle_index : middle_index + 1]
        graph_measurements = self.measurements.graph_measurements
        segment_numbers = graph_measurements.find_segments_at(edges.midpoints, editor.specimen.mean_voxel_size)
        self.segment_table.clearSelection()
        for row_index in np.flatnonzero(segments.index.isin(segment_numbers)).tolist():
            self.segment_table.selectRow(row_index)

    def _on_row_clicked(self, model_index: QModelIndex) -> None:
        """Load the tile that contains the midpoint of the row's segment, and select the segment there."""
        segments = self.segment_model.frame
        editor = self._session.editor
        if self.measurements is None or segments is None or editor is None:
            return
        specimen = editor.specimen
        segment_index = segments.index[model_index.row()] - 1  # the table numbers segments from 1
        segment_edges = self.measurements.graph_measurements.segment_edges
        midpoints = segment_edges.midpoints[segment_edges.segment_indices == segment_index]
        center = midpoints[len(midpoints) // 2]
        extent_um = np.ptp(midpoints, axis=0).max()

        def select_segment() -> None:
            self._session.require_result().select_segment_at(center)
            _, _, pixel_size_um = specimen.spacing
            view_width_um = max(VIEW_MARGIN_FACTOR * extent_um, MIN_VIEW_WIDTH_VOXELS * pixel_size_um)
            self._renderer.center_camera(center, view_width_um)
            self._session.redraw_graph()

        self._session.load_tile(specimen, specimen.find_tile_at(center, editor.tile_index), select_segment)

    def _update_colors_and_histogram(self) -> None:
        column = COLUMNS_BY_TITLE.get(self.column_combo_box.currentText())
        self._update_colors(column)
        self._update_histogram(column or DEFAULT_HISTOGRAM_COLUMN)
        self._session.redraw_graph()

    def _update_colors(self, column: str | None) -> None:
        """Color the skeleton by each segment's value in `column`, or as the Edit dock specifies if it is None."""
        if self.measurements is None or column is None:
            self._renderer.set_color_function(None)
            self.legend_label.setText("")
            return
        graph_measurements = self.measurements.graph_measurements
        segment_colors, legend = drawing.color_by_value(graph_measurements.segments[column])
        max_distance_um = min(self.measurements.spacing)

        def find_edge_colors(midpoints: np.ndarray) -> np.ndarray:
            return segment_colors[graph_measurements.find_segments_at(midpoints, max_distance_um)]

        self._renderer.set_color_function(find_edge_colors)
        self.legend_label.setText(legend)

    def _update_histogram(self, column: str) -> None:
        """Plot `column`, but only while the histogram's tab is current, because plotting is slow."""
        self.histogram_label.clear()
        if self.measurements is None or self.tab_widget.currentWidget() is not self.histogram_label:
            return
        from ...figures.plots import plot_histograms

        segments = self.measurements.graph_measurements.segments
        pixmap = QPixmap()
        pixmap.loadFromData(plot_histograms(segments, [column], HISTOGRAM_HEIGHT_INCHES))
        self.histogram_label.setPixmap(pixmap)
