"""The docstring below each field of a model, which its JSON Schema shows.

pydantic can collect these itself, but it parses each class's source as the class is made, in every command.
"""

import ast
import inspect
import textwrap
from functools import cache
from itertools import pairwise


@cache
def field_docs(model: type) -> dict[str, str]:
    """A field has the docstring of the class that declared it last, or none."""
    docs: dict[str, str] = {}
    for declaring in reversed(model.__mro__):
        if inspect.get_annotations(declaring):
            docs |= _own_docs(declaring)
    return {name: text for name, text in docs.items() if text}


@cache
def _own_docs(model: type) -> dict[str, str]:
    try:
        (definition,) = ast.parse(textwrap.dedent(inspect.getsource(model))).body
    except OSError:  # a model that was made by a call has no source
        return {}
    assert isinstance(definition, ast.ClassDef)
    return {
        ast.unparse(field.target): ast.get_docstring(ast.Module([below], [])) or ""
        for field, below in pairwise([*definition.body, ast.Pass()])
        if isinstance(field, ast.AnnAssign)
    }
