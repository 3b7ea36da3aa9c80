"""Writes the file that a command's --output names."""

from pathlib import Path

from dkops_assets.errors import DkopsError


def write_output_file(output: Path, text: str) -> None:
    """Write a text and a final line break to a file, and make its folder if that is missing.

    Raises:
        DkopsError: The file or its folder cannot be written.
    """
    try:
        output.parent.mkdir(parents=True, exist_ok=True)
        output.write_text(f"{text}\n", encoding="utf-8", errors="replace")
    except OSError as error:
        cause = error.strerror or str(error)
        if isinstance(error, FileExistsError):
            cause = f"{error.filename} is not a folder"
        raise DkopsError(
            f"{output} cannot be written: {cause}.\nGive --output a path that you can write to."
        ) from error
