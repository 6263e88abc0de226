"""The description of an exported folder."""

import json
from pathlib import Path

import jsonschema

SCHEMA = json.loads((Path(__file__).parents[2] / "schemas" / "folder.schema.json").read_text())


def _closed(schema):
    """It allows no member that it does not describe."""
    if "properties" not in schema:
        return schema
    members = {name: _closed(each) for name, each in schema["properties"].items()}
    return schema | {"properties": members, "additionalProperties": False}


def description_of(folder):
    return json.loads((folder / "symtrace.json").read_text())


def validate(description, is_closed=False):
    jsonschema.Draft202012Validator(_closed(SCHEMA) if is_closed else SCHEMA).validate(description)


def changed(folder, place, change):
    """A folder of links to the files of `folder`, whose description `change` has edited."""
    place.mkdir(parents=True, exist_ok=True)
    for file in folder.iterdir():
        if file.name != "symtrace.json" and not (place / file.name).exists():
            (place / file.name).symlink_to(file)
    change(description := description_of(folder))
    (place / "symtrace.json").write_text(json.dumps(description))
    return place
