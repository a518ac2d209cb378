"""The field for the values of a mask that are vessel."""

from __future__ import annotations

from typing import TYPE_CHECKING

from qtpy.QtWidgets import QLineEdit

from ..session import Session
from ..subscriptions import subscribe

if TYPE_CHECKING:
    from ...project.specimen import Specimen


class ForegroundEditor(QLineEdit):
    """Shows the foreground rule of the open stack. Blank means that the rule is inferred."""

    def __init__(self, session: Session) -> None:
        super().__init__(
            placeholderText="automatic", toolTip="The values of this mask that are vessel, such as 2, or 1,3, or >127"
        )
        self._session = session
        self._displayed_state: tuple[Specimen | None, str | None] = (None, None)
        subscribe(session.tile_changed, self.refresh_text)
        self.refresh_text()

    def store_text(self, specimen: Specimen) -> None:
        """Store the typed rule for `specimen`, and leave the text as it was typed."""
        self._session.set_foreground([specimen], self.text())
        self._displayed_state = (specimen, specimen.record.foreground)

    def refresh_text(self) -> None:
        """Show the stored rule if it or the stack has changed. Typed text is kept while the same stack is reloaded."""
        tile_data = self._session.tile_data
        specimen = tile_data.specimen if tile_data else None
        foreground = specimen.record.foreground if specimen else None
        if (specimen, foreground) != self._displayed_state:
            self._displayed_state = (specimen, foreground)
            self.setText(foreground or "")
