"""The stored titles of the user's history entries, and their display labels.

A title is part of the project format and must not change. Its label may.
"""

ACCEPT_TITLE = "Accept"
CONNECT_TITLE = "Connect"
CUT_TITLE = "Cut"
DELETE_TITLE = "Delete"
DISMISS_TITLE = "Dismiss"
IMPORT_TITLE = "Import"
MERGE_TITLE = "Merge"
MOVE_TITLE = "Move"
RECENTER_TITLE = "Recentre"
SEPARATE_TITLE = "Separate"
SET_RADIUS_TITLE = "Set radius"

_LABELS = {
    ACCEPT_TITLE: "Accept",
    CONNECT_TITLE: "Connect",
    CUT_TITLE: "Cut",
    DELETE_TITLE: "Delete",
    DISMISS_TITLE: "Dismiss",
    IMPORT_TITLE: "Import",
    MERGE_TITLE: "Merge",
    MOVE_TITLE: "Move",
    RECENTER_TITLE: "Recentre",
    SEPARATE_TITLE: "Separate",
    SET_RADIUS_TITLE: "Set radius",
}


def get_title_label(title: str) -> str:
    """Return the display label of a stored `title`, or `title` itself if it has no label."""
    return _LABELS.get(title, title)
