"""The Train dock's advanced settings."""

from functools import partial

from qtpy.QtWidgets import QCheckBox, QDoubleSpinBox, QLineEdit

from ...settings import TuneSettings
from ..widgets.dock import Dock

EXTRA_CHANNEL_ROLES = ("tumour", "perfusion")
MAX_NAME_LENGTH = 80
MIN_LEARNING_RATE = 1e-4
MAX_LEARNING_RATE = 0.02
LEARNING_RATE_STEP = 2e-4
LEARNING_RATE_DECIMALS = 4
MAX_REHEARSAL_WEIGHT = 10
REHEARSAL_WEIGHT_STEP = 0.25


class TrainSettingsSection:
    """Rows that are hidden until "Advanced" is checked. Their values apply even while they are hidden."""

    def __init__(self, dock: Dock) -> None:
        self.advanced_check_box = QCheckBox("Advanced", toolTip="Show the advanced training settings")
        self.name_field = QLineEdit(
            placeholderText="of the new model",
            maxLength=MAX_NAME_LENGTH,
            toolTip="The model's name in the Extract dock",
        )
        self.role_check_boxes = {
            role: QCheckBox(role, toolTip="Add this channel as a required input of the new model")
            for role in EXTRA_CHANNEL_ROLES
        }
        self.scratch_check_box = QCheckBox(
            "From scratch", toolTip="Start from random weights instead of the selected model. This takes hours."
        )
        self.learning_rate_spin_box = QDoubleSpinBox(
            decimals=LEARNING_RATE_DECIMALS,
            minimum=MIN_LEARNING_RATE,
            maximum=MAX_LEARNING_RATE,
            singleStep=LEARNING_RATE_STEP,
            value=TuneSettings.rate,
            toolTip="The optimizer's step size. A lower rate is more stable, but converges more slowly.",
        )
        self.rehearsal_spin_box = QDoubleSpinBox(
            maximum=MAX_REHEARSAL_WEIGHT,
            singleStep=REHEARSAL_WEIGHT_STEP,
            value=TuneSettings.rehearsal,
            toolTip="The loss weight of synthetic examples relative to the labels. They prevent forgetting.",
        )
        dock.form.addRow(self.advanced_check_box)
        rows = [
            dock.add_row(self.name_field, label="Name"),
            dock.add_row(*self.role_check_boxes.values(), label="Also read the channel"),
            dock.add_row(self.learning_rate_spin_box, label="Learning rate"),
            dock.add_row(self.rehearsal_spin_box, label="Rehearsal"),
            dock.add_row(self.scratch_check_box),
        ]
        for row in rows:
            dock.form.setRowVisible(row, False)
            self.advanced_check_box.toggled.connect(partial(dock.form.setRowVisible, row))

    @property
    def is_from_scratch(self) -> bool:
        """Whether training starts from random weights."""
        return self.scratch_check_box.isChecked()

    @property
    def tune_settings(self) -> TuneSettings:
        """The values of the other controls."""
        return TuneSettings(
            name=self.name_field.text().strip(),
            channels=tuple(role for role, check_box in self.role_check_boxes.items() if check_box.isChecked()),
            rate=self.learning_rate_spin_box.value(),
            rehearsal=self.rehearsal_spin_box.value(),
        )
