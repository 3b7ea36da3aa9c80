"""The file that --output names."""

import pytest


@pytest.mark.parametrize("command", ["report", "map"])
def test_an_output_that_cannot_be_written_is_named_with_a_way_out(shop, command):
    shop.table("silver", "theirs", "id LONG")
    (shop.root / "taken").write_text("")
    output = shop.root / "taken/page.html"
    told = shop.cli(command, "--output", output, status=1).output
    assert f"{output} cannot be written: {output.parent} is not a folder." in told
    assert "Give --output a path" in told
