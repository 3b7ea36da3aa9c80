"""Which reader options a contract may set, and what is said of the others."""

import pytest

from dkops_assets.contracts.models.reader_options import find_option_mistakes
from dkops_assets.contracts.models.source import Source


def mistakes(options):
    return list(find_option_mistakes(Source(options=options).options))


def test_what_people_write_for_spark_is_accepted():
    written = {
        "HEADER": "True",
        "inferSchema": True,
        "delimiter": "\\t",
        "encoding": "ISO-8859-1",
        "mode": "PERMISSIVE",
    }
    assert (
        mistakes(
            written | {"cloudFiles.schemaLocation": "x", "allowComments": True, "escape": "\\"}
        )
        == []
    )


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"seperator": ";"}, "is not an option"),
        ({"heder": True}, 'Did you mean "header"'),
        ({"header": "yes"}, "true or false"),
        ({"sep": ""}, "between two cells"),
        ({"quote": "''"}, "one character"),
        ({"encoding": "base64"}, "not an encoding"),
        ({"skipRows": "-1"}, "whole number"),
        ({"sep": '"'}, "same character"),
        ({"cleanSource": "delete"}, "never moved or deleted"),
    ],
)
def test_an_option_that_cannot_be_honoured_is_a_mistake(options, words):
    (mistake,) = mistakes(options)
    assert words in mistake
