"""Real vectors for the benchmarks. Each set is made on first use, and kept in build/jobs."""

from collections.abc import Callable
from functools import wraps
from pathlib import Path

import click
import numpy as np
from numpy.typing import NDArray

FILES = Path(__file__).parent.parent / "build" / "jobs"
WORDNET = Path("/usr/share/wordnet")  # Princeton's WordNet 3.0
PHOTOGRAPHS = Path("/usr/share/backgrounds/mate/nature")
MINILM, GPT2 = "Xenova/all-MiniLM-L6-v2", "distilbert/distilgpt2"
MOST_TOKENS, TEXTS_AT_ONCE = 32, 128
Vectors = NDArray[np.float32]


def kept(make: Callable[[], Vectors]) -> Callable[..., Vectors]:
    """The vectors shuffled, as a job draws them."""

    @wraps(make)
    def draw(rng: np.random.Generator, count: int, d: int) -> Vectors:
        if not (path := FILES / f"{make.__name__}.npy").exists():
            FILES.mkdir(parents=True, exist_ok=True)
            np.save(path, make())
        rows = np.load(path)
        return rows[rng.permutation(len(rows))[:count]]

    return draw


def installed(folder: Path, package: str) -> Path:
    if not folder.is_dir():
        raise click.ClickException(f"this job needs {folder}: apt install {package}")
    return folder


@kept
def glosses() -> Vectors:
    """WordNet's definitions through all-MiniLM-L6-v2: the mean of the tokens, at unit length."""
    import onnxruntime
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    files = sorted(installed(WORDNET, "wordnet-base").glob("data.*"))
    lines = [line for file in files for line in file.read_text("latin-1").splitlines()]
    texts = [line.partition("|")[2].split(";")[0].strip() for line in lines if line[0] != " "]
    tokenizer = Tokenizer.from_file(hf_hub_download(MINILM, "tokenizer.json"))
    tokenizer.enable_truncation(MOST_TOKENS)
    tokenizer.no_padding()
    tokens = [each.ids for each in tokenizer.encode_batch(texts)]
    model = onnxruntime.InferenceSession(hf_hub_download(MINILM, "onnx/model.onnx"))
    lengths, vectors = np.array(list(map(len, tokens))), np.empty((len(texts), 384), np.float32)
    for length in np.unique(lengths):
        alike = np.flatnonzero(lengths == length)  # so that none is padded
        for rows in np.split(alike, range(TEXTS_AT_ONCE, len(alike), TEXTS_AT_ONCE)):
            ids = np.array([tokens[row] for row in rows])
            inputs = {"attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
            vectors[rows] = model.run(None, inputs | {"input_ids": ids})[0].mean(axis=1)
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


@kept
def sift() -> Vectors:
    """OpenCV's SIFT descriptors of the MATE desktop's photographs of nature."""
    import cv2

    finder = cv2.SIFT_create(nfeatures=100_000, contrastThreshold=0.005)
    files = sorted(installed(PHOTOGRAPHS, "mate-backgrounds").glob("*.jpg"))
    pictures = (cv2.imread(str(file), cv2.IMREAD_GRAYSCALE) for file in files)
    return np.vstack([finder.detectAndCompute(picture, None)[1] for picture in pictures])


@kept
def gpt2() -> Vectors:
    """The table of distilgpt2's token embeddings."""
    from huggingface_hub import hf_hub_download
    from safetensors import safe_open

    with safe_open(hf_hub_download(GPT2, "model.safetensors"), "numpy") as weights:
        return weights.get_tensor("transformer.wte.weight")
