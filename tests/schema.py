"""docs/schema.json, made from the types of what the commands print."""

import dataclasses
import json
import types
import typing

import jsonschema

from tests.jobs import ROOT
from zerowatch._diagnose.findings import finding
from zerowatch._known.symptom import SymptomCode
from zerowatch._output import documents

PATH = ROOT / "docs" / "schema.json"
PLAIN = {str: "string", int: "integer", float: "number", bool: "boolean", types.NoneType: "null"}
# Each command's definition.
OUTPUTS = {
    "Diagnosis": finding.Diagnosis,
    "Status": documents.Status,
    "Runs": documents.Runs,
    "Comparison": documents.Comparison,
    "Diff": documents.Diff,
    "Profile": documents.Profile,
    "Rules": documents.Rules,
}
OPTIONAL = {"rehearsal": documents.RehearsalSummary, "search": documents.SearchSummary}


def _record(kind, definitions):
    kind = finding.SiteJson if kind is finding.Site else kind
    name = kind.__name__.removesuffix("Json")
    hints = typing.get_type_hints(kind)
    hints.pop("start", None)
    required = [*hints]
    properties = {key: _describe(hint, definitions) for key, hint in hints.items()}
    if name in OUTPUTS:
        properties = {"schema": {"const": finding.SCHEMA}, **properties}
        required.insert(0, "schema")
    if kind is finding.Diagnosis:
        properties |= {key: _describe(hint, definitions) for key, hint in OPTIONAL.items()}
    definitions[name] = {"type": "object", "properties": properties, "required": required}
    return {"$ref": f"#/$defs/{name}"}


def _describe(hint, definitions):
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if hint == SymptomCode:  # later releases know more of them
        return {"type": "string"}
    if dataclasses.is_dataclass(hint) or typing.is_typeddict(hint):
        return _record(hint, definitions)
    if origin in (typing.Union, types.UnionType):
        options = [_describe(argument, definitions) for argument in arguments]
        is_plain = all(option.keys() == {"type"} for option in options)
        return {"type": [option["type"] for option in options]} if is_plain else {"anyOf": options}
    if origin is list:
        return {"type": "array", "items": _describe(arguments[0], definitions)}
    if origin is dict:
        return {"type": "object", "additionalProperties": _describe(arguments[1], definitions)}
    if origin is typing.Literal:
        return {"enum": list(arguments)}
    return {} if hint is typing.Any else {"type": PLAIN[hint]}


def generated():
    definitions = {}
    outputs = [_describe(kind, definitions) for kind in OUTPUTS.values()]
    schema = {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "What zerowatch prints with --json",
        "description": "reference.md explains the fields. Later releases may add more.",
        "anyOf": outputs,
        "$defs": dict(sorted(definitions.items())),
    }
    return f"{json.dumps(schema, indent=1)}\n"


def _strict_validators():
    """The published schema allows for later fields. Today's output has none that it lacks."""
    definitions = json.loads(PATH.read_text())["$defs"] if PATH.exists() else {}
    closed = {name: {**definition, "additionalProperties": False} for name, definition in definitions.items()}
    return {name: jsonschema.Draft202012Validator({"$ref": f"#/$defs/{name}", "$defs": closed}) for name in OUTPUTS}


_VALIDATORS = _strict_validators()


def parsed(text, name="Diagnosis"):
    """As a strict parser reads it, which knows no NaN."""
    document = json.loads(text, parse_constant=lambda word: 1 / 0)
    _VALIDATORS[name].validate(document)
    return document
