"""Qt widgets with the settings that all docks use, and the text of numeric fields."""

from qtpy.QtCore import Qt
from qtpy.QtWidgets import QComboBox, QLabel, QLineEdit

MIN_LABEL_WIDTH_PIXELS = 100  # without a minimum, a long path would widen the dock
# A combo box is as wide as the layout allows, whatever the length of its items.
COMBO_BOX_SIZE_POLICY = QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon


def create_label(text: str = "") -> QLabel:
    """Create a word-wrapped label that never interprets its text, such as a file name, as HTML."""
    return QLabel(text, wordWrap=True, textFormat=Qt.TextFormat.PlainText, minimumWidth=MIN_LABEL_WIDTH_PIXELS)


def create_combo_box(*items: str, tooltip: str) -> QComboBox:
    """Create a combo box that does not take the keyboard focus from the viewer when it is clicked."""
    combo_box = QComboBox(toolTip=tooltip, sizeAdjustPolicy=COMBO_BOX_SIZE_POLICY)
    combo_box.addItems(items)
    combo_box.setFocusPolicy(Qt.FocusPolicy.TabFocus)
    return combo_box


def get_number_text(field: QLineEdit) -> str:
    """Return the stripped text of `field`, with a decimal comma replaced by a point."""
    return field.text().strip().replace(",", ".")
