"""Compare SWC imports with a model that merges each branch's radius, tip and existence as plain values."""

import tempfile
from dataclasses import fields, replace
from itertools import count
from pathlib import Path

from helpers.shapes import count_topology, is_same_graph
from helpers.swc_editing import (
    BRANCH_X_UM,
    DEPTH_UM,
    RADIUS_UM,
    TRACED_BRANCHES,
    BranchState,
    TracerSession,
    edit_project,
    get_branch_state,
    make_comb,
    make_specimen,
    reextract_tile,
    resolve_conflicts,
)
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from vesseltrace.project.swc.conflicts import list_conflicts
from vesseltrace.project.swc.exchange import import_swc

USER_NAMES = ("alice", "bob")
DRAWN_BRANCH = {"napari": 3, "alice": 4, "bob": 5}
BRANCHES = range(len(BRANCH_X_UM))
EXPORTED_STATES = [BranchState(RADIUS_UM, DEPTH_UM) if index in TRACED_BRANCHES else None for index in BRANCHES]

edits = st.tuples(
    st.sampled_from(["napari", *USER_NAMES]),
    st.sampled_from(["resize", "move", "delete", "draw"]),
    st.sampled_from([0, 0, 1, 4]),
)
rounds = st.fixed_dictionaries(
    {
        "edits": st.lists(edits, min_size=2, max_size=5),
        "reextracts": st.sampled_from([False, False, True]),
        "user_name": st.sampled_from(USER_NAMES),
        "overwrites": st.booleans(),
        "keeps_header": st.booleans(),
        "follow_up": st.sampled_from(["keep", "switch", "undo", "skip import"]),
    }
)


def get_states(graph):
    return [get_branch_state(graph, index) for index in BRANCHES]


def merge_states(base_state, our_state, their_state):
    """Return the merged state with conflicts resolved to `our_state`, and that with `their_state`."""
    if their_state == base_state:
        return our_state, our_state
    if our_state == base_state:
        return their_state, their_state
    if None in (base_state, our_state, their_state):
        return our_state, their_state

    def overlay_changes(target_state, source_state):
        names = [
            field.name
            for field in fields(base_state)
            if getattr(source_state, field.name) != getattr(base_state, field.name)
        ]
        return replace(target_state, **{name: getattr(source_state, name) for name in names})

    return overlay_changes(their_state, our_state), overlay_changes(our_state, their_state)


def assert_is_comb(graph):
    """Check that no vessel is duplicated, split or disconnected."""
    branch_count = sum(state is not None for state in get_states(graph))
    assert count_topology(graph) == (1, branch_count, branch_count, 1)


class Scenario:
    def __init__(self, directory):
        self.directory = directory
        self.specimen = make_specimen(directory, make_comb())
        self.sessions = {user_name: TracerSession(self.specimen, directory / "export.swc") for user_name in USER_NAMES}
        self.base_states = dict.fromkeys(USER_NAMES, EXPORTED_STATES)
        self.version_numbers = dict.fromkeys(USER_NAMES, 1)
        self.unused_branches = dict(DRAWN_BRANCH)
        self.edit_numbers = count(1)
        self.is_retraced = False

    def apply_edit(self, actor, action, branch_index):
        graph = self.specimen.read_graph() if actor == "napari" else self.sessions[actor].graph
        if action == "draw":
            branch_index = self.unused_branches.pop(actor, None)
        if branch_index is None or (action != "draw" and get_branch_state(graph, branch_index) is None):
            return
        edit_number = next(self.edit_numbers)
        value = {"resize": round(RADIUS_UM * 1.06**edit_number, 2), "move": DEPTH_UM + edit_number}.get(action)
        if actor == "napari":
            edit_project(self.specimen, action, branch_index, value)
        else:
            self.sessions[actor].apply_edit(action, branch_index, value)

    def save_and_import(self, user_name, overwrites, keeps_header, follow_up):
        if not overwrites:
            self.version_numbers[user_name] += 1
        swc_path = self.directory / f"{user_name}_v{self.version_numbers[user_name]}.swc"
        self.sessions[user_name].save(swc_path, keeps_header, seed=self.version_numbers[user_name])
        if follow_up == "skip import":
            return
        specimen = self.specimen
        initial_graph = specimen.read_graph()
        revision = specimen.revision
        their_states = get_states(self.sessions[user_name].graph)
        expected_states = list(map(merge_states, self.base_states[user_name], get_states(initial_graph), their_states))

        import_swc(specimen, 0, swc_path)
        imported_graph = specimen.read_graph()
        conflict_count = resolve_conflicts(specimen, accept=True)
        switched_graph = specimen.read_graph()
        assert not list_conflicts(specimen)
        assert_is_comb(imported_graph)
        assert_is_comb(switched_graph)
        for outcomes, *observed_states in zip(
            expected_states, get_states(imported_graph), get_states(switched_graph), strict=True
        ):
            for field in fields(BranchState):
                expected_values = {state and getattr(state, field.name) for state in outcomes}
                observed_values = {state and getattr(state, field.name) for state in observed_states}
                assert expected_values <= observed_values
                # An edit of a retraced vessel counts as a change of its whole path, which may add a conflict.
                assert expected_values == observed_values or self.is_retraced

        if follow_up != "switch":
            for _ in range(conflict_count):
                specimen.undo(0)
            assert is_same_graph(specimen.read_graph(), imported_graph)
        if follow_up == "undo":
            if specimen.revision != revision:
                specimen.undo(0)
                assert is_same_graph(specimen.read_graph(), initial_graph)
                assert not list_conflicts(specimen)
                specimen.undo(0, redo=True)
                assert is_same_graph(specimen.read_graph(), imported_graph)
                specimen.undo(0)
            return
        resolve_conflicts(specimen, accept=False)
        self.base_states[user_name] = their_states
        resolved_graph = specimen.read_graph()
        import_swc(specimen, 0, swc_path)
        assert is_same_graph(specimen.read_graph(), resolved_graph)
        assert not list_conflicts(specimen)


@settings(
    max_examples=12, derandomize=True, deadline=None, phases=[Phase.generate], suppress_health_check=list(HealthCheck)
)
@given(st.lists(rounds, min_size=2, max_size=4))
def test_import_interleaved_edits_match_model(rounds):
    with tempfile.TemporaryDirectory() as directory:
        scenario = Scenario(Path(directory))
        with scenario.specimen.project:
            for seed, actions in enumerate(rounds):
                if actions["reextracts"]:
                    states = get_states(scenario.specimen.read_graph())
                    reextract_tile(scenario.specimen, seed)
                    scenario.is_retraced = True
                    assert get_states(scenario.specimen.read_graph()) == states
                for edit in actions["edits"]:
                    scenario.apply_edit(*edit)
                scenario.save_and_import(
                    actions["user_name"], actions["overwrites"], actions["keeps_header"], actions["follow_up"]
                )
