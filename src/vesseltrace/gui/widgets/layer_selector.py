"""The combo box that selects the layer to trace."""

from __future__ import annotations

from typing import TYPE_CHECKING

from napari.layers import Layer
from qtpy.QtCore import Signal
from qtpy.QtWidgets import QComboBox
from superqt.utils import signals_blocked

from ..controller import ViewerController
from ..layers.channels import CHANNEL_METADATA_KEY
from ..layers.layer_volume import is_source
from ..subscriptions import subscribe
from .controls import COMBO_BOX_SIZE_POLICY

if TYPE_CHECKING:
    from ...project.specimen import Specimen


class LayerSelector(QComboBox):
    """Lists the layers that can be traced, topmost first.

    It follows the viewer's active layer, except to a channel of the open stack or a copy of one: among the channels,
    it follows the one with the role "vessels".
    """

    layer_changed = Signal()

    def __init__(self, controller: ViewerController) -> None:
        super().__init__(toolTip="The image layer to process", sizeAdjustPolicy=COMBO_BOX_SIZE_POLICY)
        self._session = controller.session
        self._viewer = controller.viewer
        self._renderer = controller.renderer
        self._layers: list[Layer] = []
        events = self._viewer.layers.events
        for event in (events.inserted, events.removed, events.reordered, events.renamed):
            event.connect(self._on_layers_changed)
        self._viewer.layers.selection.events.active.connect(self._on_active_layer_changed)
        subscribe(self._session.tile_changed, self._select_vessel_channel)
        self.currentIndexChanged.connect(self._on_index_changed)
        self._on_active_layer_changed()
        self._select_vessel_channel()

    @property
    def layer(self) -> Layer | None:
        """The selected layer, or None if no layer can be traced."""
        return self._layers[self.currentIndex()] if self._layers else None

    @property
    def channel_index(self) -> int | None:
        """The selected layer's index among the open stack's channels, or None if it is not one of them."""
        if not self._is_channel_layer(self.layer):
            return None
        return self._renderer.channels.layers.index(self.layer)

    @property
    def specimen(self) -> Specimen | None:
        """The open specimen if the selected layer is one of its channels, or else None."""
        tile_data = self._session.tile_data
        if tile_data is None or self.channel_index is None:
            return None
        return tile_data.specimen

    def _is_channel_layer(self, layer: Layer | None) -> bool:
        return self._session.tile_data is not None and layer in self._renderer.channels.layers

    def _on_index_changed(self) -> None:
        self.layer_changed.emit()

    def _on_layers_changed(self) -> None:
        self._rebuild_items(None)

    def _on_active_layer_changed(self) -> None:
        active_layer = self._viewer.layers.selection.active
        is_channel_selected = self.channel_index is not None
        if not is_channel_selected and self._is_channel_layer(active_layer):
            self._select_vessel_channel()
            return
        is_channel_or_copy = active_layer is not None and CHANNEL_METADATA_KEY in active_layer.metadata
        if not (is_channel_selected and is_channel_or_copy):
            self._rebuild_items(active_layer)

    def _select_vessel_channel(self) -> None:
        tile_data = self._session.tile_data
        channel_layers = self._renderer.channels.layers
        if tile_data and channel_layers:
            channel_index = self._session.get_role_channel(tile_data.specimen) or 0
            self._rebuild_items(channel_layers[channel_index])

    def _rebuild_items(self, preferred_layer: Layer | None) -> None:
        """List the layers, and select `preferred_layer`, or else the previous selection, or else the topmost."""
        previous_layer = self.layer
        self._layers = [layer for layer in reversed(self._viewer.layers) if is_source(layer)]
        candidates = [layer for layer in (preferred_layer, previous_layer) if layer in self._layers]
        with signals_blocked(self):
            self.clear()
            self.addItems([layer.name for layer in self._layers])
            self.setCurrentIndex(self._layers.index(candidates[0]) if candidates else 0)
        if self.layer is not previous_layer:
            self.layer_changed.emit()
