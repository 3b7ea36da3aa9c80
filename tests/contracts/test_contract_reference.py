"""The manual's tables of keys, and its example contracts, agree with the models."""

import json
import re

import jsonschema
import pytest
import yaml

from dkops_assets.authoring.json_schema import MODELS, generate_json_schema
from tests.contracts.contract_reference import PAGES, TABLE, objects, refreshed

REFERENCE = "".join(page.read_text("utf-8") for page in PAGES)


def test_the_reference_is_in_step_with_the_models():
    assert sorted(TABLE.findall(REFERENCE)) == sorted(objects())
    assert refreshed(REFERENCE) == REFERENCE, "Run: python -m tests.contracts.contract_reference"


@pytest.mark.parametrize("kind", MODELS)
def test_the_examples_follow_the_model_and_its_json_schema(kind):
    language, text = re.search(
        rf"<!-- example: {kind} -->\n```(\w+)\n(.*?)```", REFERENCE, re.S
    ).groups()
    document = json.loads(text) if language == "json" else yaml.load(text, yaml.BaseLoader)
    MODELS[kind].model_validate(document)
    jsonschema.validate(document, generate_json_schema(kind))


def test_an_editor_is_told_of_an_unknown_key():
    table = {
        "$schema": "x",
        "name": "t",
        "columns": [{"name": "id", "type": "LONG", "nulable": False}],
    }
    with pytest.raises(jsonschema.ValidationError, match="nulable"):
        jsonschema.validate(table, generate_json_schema("table"))
