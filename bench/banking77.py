"""The BANKING77 sentences, from a folder that the user names."""

from pathlib import Path

import click

from knn.text.labelled import read_labelled

CREDIT = (
    "BANKING77 was collected and labelled by PolyAI: Casanueva, Temčinas, Gerz, Henderson and "
    'Vulić, "Efficient Intent Detection with Dual Sentence Encoders", 2020. Licence: CC BY 4.0.'
)
EPILOG = f"FOLDER holds train.csv and test.csv, from PolyAI-LDN/task-specific-datasets. {CREDIT}"

folder_argument = click.argument(
    "folder", type=click.Path(exists=True, file_okay=False, path_type=Path)
)


def read(folder: Path, part: str) -> tuple[list[str], list[str]]:
    """The sentences and labels of "train" or "test"."""
    return read_labelled(str(folder / f"{part}.csv"), "category", "text")
