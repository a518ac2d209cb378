"""Manual edits as pure functions, and the merging of edited graphs."""
