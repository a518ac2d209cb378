"""The combo box that selects the model to extract with."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from qtpy.QtCore import Qt
from qtpy.QtWidgets import QComboBox

from ...networks.card import read_card
from ...networks.catalog import MODEL_SUFFIX, list_bundled_models
from .controls import COMBO_BOX_SIZE_POLICY

if TYPE_CHECKING:
    from ...project.project import Project

MASK_ITEM = "none: the layer is a mask"
BROWSE_ITEM = "a model file…"
TRAILING_ITEMS = (MASK_ITEM, BROWSE_ITEM)


class ModelSelector(QComboBox):
    """Lists the bundled models, then the project's and those that the user has opened, then `TRAILING_ITEMS`.

    Parameters
    ----------
    ask_for_file : callable
        Takes a dialog title and a name filter, and returns the selected path, or None.
    """

    def __init__(self, ask_for_file: Callable[[str, str], Path | None]) -> None:
        super().__init__(sizeAdjustPolicy=COMBO_BOX_SIZE_POLICY)
        self.setToolTip("Use unet-convlstm for microscopy, and i2i-3d for CT and MR. Trained models are also listed.")
        self.setFocusPolicy(Qt.FocusPolicy.TabFocus)
        self._ask_for_file = ask_for_file
        self._confirmed_index = 0
        self.addItems(TRAILING_ITEMS)
        for path in list_bundled_models().values():
            self._find_or_add_model(path)
        self.setCurrentIndex(self._confirmed_index)

    @property
    def model_path(self) -> Path | None:
        """The selected model's file, or None for one of `TRAILING_ITEMS`."""
        return Path(self.currentData()) if self.currentData() else None

    @property
    def is_mask_selected(self) -> bool:
        """Whether the layer is to be traced as a mask, with no model."""
        return self.currentText() == MASK_ITEM

    @property
    def _model_count(self) -> int:
        return self.count() - len(TRAILING_ITEMS)

    def show_models(self, project: Project) -> None:
        """List the models of `project`, and select the one in its settings."""
        from ...project.annotations import list_project_models

        bundled_models = list_bundled_models()
        # Other projects' models are removed, because model names collide between projects.
        for item_index in reversed(range(len(bundled_models), self._model_count)):
            if not Path(self.itemData(item_index)).is_relative_to(project.directory):
                self.removeItem(item_index)
        for path in list_project_models(project):
            self._find_or_add_model(path)
        model_name = project.settings.model
        if model_name:
            model_path = bundled_models.get(model_name, project.directory / model_name)
            self._confirm_index(self._find_or_add_model(model_path))
        else:
            self._confirm_index(self.findText(MASK_ITEM))

    def confirm_selection(self) -> str:
        """Validate the item that the user has activated. If it is invalid or cancelled, restore the previous one.

        Returns
        -------
        str
            The properties of a model that has validation scores. Otherwise empty.

        Raises
        ------
        InputError
            If the file is not a model.
        """
        activated_index = self.currentIndex()
        model_path = self.model_path
        self.setCurrentIndex(self._confirmed_index)
        if self.itemText(activated_index) == BROWSE_ITEM:
            model_path = self._ask_for_file("Choose a model", f"Models (*{MODEL_SUFFIX})")
            if model_path is None:
                return ""
        if model_path is None:
            self._confirm_index(activated_index)
            return ""
        card = read_card(model_path)
        self._confirm_index(self._find_or_add_model(model_path))
        if not card.scores:
            return ""
        return "; ".join(f"{name}: {value}" for name, value in card.list_properties().items())

    def _confirm_index(self, item_index: int) -> None:
        self._confirmed_index = item_index
        self.setCurrentIndex(item_index)

    def _find_or_add_model(self, path: Path) -> int:
        """Return the item index of `path`. A new item shows the full path only if its name is in use."""
        if self.findData(str(path)) < 0:
            is_name_in_use = self.findText(path.stem) >= 0
            self.insertItem(self._model_count, str(path) if is_name_in_use else path.stem, str(path))
        return self.findData(str(path))
