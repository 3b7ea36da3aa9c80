"""Which of a file's names fills which declared column."""

import pytest

from dkops_assets.contracts.models.table import Column
from dkops_assets.formats.columns.name_matches import match_names


@pytest.mark.parametrize(
    ("declared", "names", "expected"),
    [
        ({"likes": ["+1"]}, ["-1"], {}),
        (
            {"likes": ["+1"], "dislikes": ["-1"]},
            ["- 1", "+1"],
            {"likes": ["+1"], "dislikes": ["- 1"]},
        ),
        ({"p": [], "stop": ["P"]}, ["P"], {"stop": ["P"]}),
        ({"margin": []}, ["Margin (%)"], {"margin": ["Margin (%)"]}),
        ({"margin": []}, ["Margin %", "Margin"], {"margin": ["Margin"]}),
        ({"margin": []}, ["Margin %", "Margin #"], {}),
        ({"margin": [], "share": ["Margin %"]}, ["margin%"], {"share": ["margin%"]}),
        ({"margin": [], "share": ["Margin %"]}, ["Margin #"], {}),
        ({"margin": ["Margin %"]}, ["Margin %", "Margin"], {"margin": ["Margin %"]}),
        ({"id": []}, ["_id"], {"id": ["_id"]}),
        ({"id": []}, ["_id", "ID"], {"id": ["ID"]}),
        ({"ano_alta": []}, ["Año-Alta", "anoAlta"], {"ano_alta": ["Año-Alta", "anoAlta"]}),
    ],
)
def test_names_match_loosely_but_signs_count(declared, names, expected):
    assert (
        match_names(names, [Column(name=n, type="STRING", aliases=a) for n, a in declared.items()])
        == expected
    )
