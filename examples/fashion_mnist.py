"""Turns Fashion-MNIST into a job file, and scores knn's answer.

    sudo apt install dataset-fashion-mnist
    .venv/bin/python examples/fashion_mnist.py write fashion.in
    build/knn fashion.in fashion.out
    .venv/bin/python examples/fashion_mnist.py score fashion.out

The data set is by Han Xiao, Kashif Rasul and Roland Vollgraf of Zalando Research (MIT licence).
"""

import gzip
from pathlib import Path

import click
import numpy as np
from numpy.typing import NDArray

FOLDER = Path("/usr/share/datasets/fashion-mnist")
CLASSES, PIXELS = 10, 28 * 28


def load(part: str, folder: Path = FOLDER) -> tuple[NDArray[np.uint8], NDArray[np.uint8]]:
    """The images and labels of the part "train" or "t10k"."""

    def read(name: str, header: int) -> NDArray[np.uint8]:
        path = folder / f"{part}-{name}-ubyte.gz"
        if not path.exists():
            raise click.ClickException(f"{path} is missing: apt install dataset-fashion-mnist")
        return np.frombuffer(gzip.decompress(path.read_bytes()), np.uint8, offset=header)

    return read("images-idx3", 16).reshape(-1, PIXELS), read("labels-idx1", 8)


@click.group(help=__doc__.replace("\n\n", "\n\n\b\n", 1))
@click.option("--data", type=Path, default=FOLDER, help="The folder with the four .gz files.")
@click.pass_context
def main(context: click.Context, data: Path) -> None:
    context.obj = data


@main.command()
@click.argument("job", type=Path)
@click.option("--k", default=5, show_default=True)
@click.pass_obj
def write(data: Path, job: Path, k: int) -> None:
    """Write the training images as points, and the test images as queries."""
    (points, labels), (queries, _) = load("train", data), load("t10k", data)
    with job.open("w") as file:
        print(len(points), PIXELS, CLASSES, len(queries), k, file=file)
        np.savetxt(file, np.column_stack([labels, points]), "%d")
        np.savetxt(file, queries, "%d")


@main.command()
@click.argument("answer", type=click.Path(exists=True))
@click.pass_obj
def score(data: Path, answer: str) -> None:
    """Print the share of knn's labels that are right."""
    print(f"accuracy {np.mean(np.loadtxt(answer, int) == load('t10k', data)[1]):.4f}")


if __name__ == "__main__":
    main()
