"""Select the images of a directory tree to which the user's `axes` applies."""

from dataclasses import dataclass, field

from ..errors import AmbiguousInputError


@dataclass
class AxesScope:
    """The user's `axes`, and the images that it applies to.

    If any image is ambiguous, `axes` applies to those that share its key, and must not change the others.
    Otherwise it is a correction for all. A first pass over the tree collects the keys.

    Attributes
    ----------
    axes : str or None
        See `axes.override_axes`.
    is_collecting : bool
        Whether this is the first pass.
    ambiguous_keys : set of str
        The axis labels of the ambiguous stacks, and the name patterns of the ambiguous 2D files.
    """

    axes: str | None = None
    is_collecting: bool = False
    ambiguous_keys: set[str] = field(default_factory=set)

    def record_ambiguity(self, key: str, error: AmbiguousInputError) -> None:
        """Add `key` to the scope, or raise `error` if there is no `axes` to resolve it."""
        if self.axes is None:
            raise error
        if self.is_collecting:
            self.ambiguous_keys.add(key)

    def get_axes(self, key: str) -> str | None:
        """Return `axes` if it applies to the unambiguous images with `key`, and otherwise None."""
        applies_to_all = not (self.is_collecting or self.ambiguous_keys)
        return self.axes if applies_to_all or key in self.ambiguous_keys else None
