"""Write docs/api.md from the docstrings of the public names.

python docs/generate_api.py
"""

import inspect
import re
from functools import cached_property
from pathlib import Path
from typing import Any

import vesseltrace as vt

API_PATH = Path(__file__).with_name("api.md")
INTRODUCTION = """# API reference

`python docs/generate_api.py` writes this page from the docstrings.
[Command line and Python](reference.md) has examples.
Axes are in Z, Y, X order, lengths are in µm, and indices count from 0.
"""
# Other members of these classes are internal.
PUBLIC_MEMBERS = {
    "Extraction": ["vessel", "centerline", "wall", "retrace"],
    "Graph": ["length", "junctions", "ends", "loops"],
    "Project": ["configure", "add", "relocate", "read_archived_specimens", "close"],
    "Stack": ["spacing", "shape", "data", "channel"],
}


def format_signature(callable_object: Any) -> str:
    """Format the parameters with their defaults, and without annotations."""
    parameters = []
    for parameter in inspect.signature(callable_object).parameters.values():
        if parameter.name != "self":
            parameters.append(parameter.replace(annotation=inspect.Parameter.empty))
    text = str(inspect.Signature(parameters))
    return re.sub(r"<function (\w+) at \w+>", r"\1", text)


def format_entry(name: str, member: Any, heading: str) -> str:
    """Format the heading, signature and docstring of a function, class or property."""
    is_property = isinstance(member, property | cached_property)
    is_builtin_constructor = inspect.isclass(member) and not inspect.isfunction(member.__init__)
    signature = "" if is_property or is_builtin_constructor else format_signature(member)
    return f"{heading} {name}\n\n```text\n{name}{signature}\n\n{inspect.getdoc(member)}\n```\n"


def render_api_reference() -> str:
    """Return the Markdown text of the page."""
    sections = [INTRODUCTION]
    for name in sorted(vt.__all__, key=str.lower):
        public_object = getattr(vt, name)
        sections.append(format_entry(f"vt.{name}", public_object, "##"))
        for member_name in PUBLIC_MEMBERS.get(name, []):
            sections.append(format_entry(f"{name}.{member_name}", getattr(public_object, member_name), "###"))
    return "\n".join(sections)


if __name__ == "__main__":
    API_PATH.write_text(render_api_reference(), "utf-8")
