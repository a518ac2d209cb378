"""The only code that reads or writes a project's database and map cache."""
