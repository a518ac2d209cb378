"""A user's saved work. docs/project-format.md describes the project directory."""
