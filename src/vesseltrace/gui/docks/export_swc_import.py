"""Import an SWC file in the Export dock, with a dialog for each ambiguity."""

from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from qtpy.QtWidgets import QInputDialog

from ...errors import AmbiguousInputError, InputError
from ...utils.progress import ProgressCallback
from ..widgets.dock import Dock

if TYPE_CHECKING:
    from ...io.swc import SwcFile
    from ...project.editor import GraphEditor


class Prompt(NamedTuple):
    """A question with a `{filename}` field, and the parameter's value for each answer. None cancels the import."""

    text: str
    values_by_answer: dict[str, Any]


STACK_SCOPE = "the whole stack"
TILE_SCOPE = "this tile"
PROMPTS_BY_PARAMETER = {
    "units": Prompt("Which units is {filename} in?", {"voxels": "voxel", "µm": "um"}),
    "in_tile": Prompt("What was it traced on?", {STACK_SCOPE: False, TILE_SCOPE: True}),
    "is_same_stack": Prompt(
        "The vessels in {filename} don't run along those of this stack. Is it a tracing of this stack?",
        {"no": None, "yes, import it": True},
    ),
}


class SwcImporter:
    """Runs `import_swc` as the task of `dock`, and reruns it after each answer."""

    def __init__(self, dock: Dock) -> None:
        self._dock = dock

    def start_import(self, path: Path) -> None:
        """Read `path` in the background, and merge it into the current stack."""
        from ...io.swc import parse_swc

        editor = self._dock.session.require_result()
        self._dock.task.start("Reading…", lambda _: parse_swc(path), partial(self._import_file, editor))

    def _import_file(self, editor: GraphEditor, swc_file: SwcFile, **answers: Any) -> None:
        """Import `swc_file`. `answers` are the arguments of `import_swc` that the user has already specified."""
        from ...project.swc.exchange import import_swc

        arguments: dict[str, Any] = {"in_tile": None, **answers}

        def run_import(_: ProgressCallback) -> tuple[str, str | None]:
            """Return the summary, or else the name of the parameter that the user must specify."""
            try:
                return import_swc(editor.specimen, editor.tile_index, swc_file, **arguments), None
            except AmbiguousInputError as error:
                if error.parameter not in PROMPTS_BY_PARAMETER:
                    raise
                return "", error.parameter

        def handle_result(result: tuple[str, str | None]) -> None:
            summary, missing_parameter = result
            if missing_parameter is None:
                self._dock.session.refresh_tile()
                self._dock.task.set_status(f"{summary} Undo takes it back; Review lists what nearly joins.")
                return
            value = self._ask_for_value(PROMPTS_BY_PARAMETER[missing_parameter], swc_file.path.name)
            self._import_file(editor, swc_file, **answers, **{missing_parameter: value})

        self._dock.task.start("Importing…", run_import, handle_result)

    def _ask_for_value(self, prompt: Prompt, filename: str) -> Any:
        """Return the value of the answer that the user selects, or raise `InputError` if it cancels the import."""
        text = prompt.text.format(filename=filename.replace("<", "‹"))  # the dialog would interpret HTML tags
        answers = tuple(prompt.values_by_answer)
        answer, is_accepted = QInputDialog.getItem(self._dock, "Import SWC", text, answers, editable=False)
        if not is_accepted or prompt.values_by_answer[answer] is None:
            raise InputError("Nothing was imported.")
        return prompt.values_by_answer[answer]
