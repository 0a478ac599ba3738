"""The decoder of examples/own_decoder.cpp in NumPy, on a whole sequence and without a cache."""

import numpy as np

VOCABULARY, WIDTH, HEAD_DIM, LONGEST_PROMPT, CONTEXT = 50, 96, 32, 16, 24
EPSILON = 1e-6
FREQUENCIES = 10000.0 ** (-np.arange(0, HEAD_DIM, 2) / HEAD_DIM)


def decoder_weights() -> dict[str, np.ndarray]:
    random = np.random.default_rng(1)
    rows = {"embedding": VOCABULARY, "q": WIDTH, "k": WIDTH, "v": WIDTH, "o": WIDTH, "head": VOCABULARY}
    weights = {name: random.normal(0, WIDTH**-0.5, (count, WIDTH)).astype(np.float32) for name, count in rows.items()}
    weights["o"] *= 0.3  # Or greedy decoding soon repeats two tokens.
    return weights


def softmax(scores: np.ndarray) -> np.ndarray:
    shares = np.exp(scores - scores.max(-1, keepdims=True))
    return shares / shares.sum(-1, keepdims=True)


def rms_norm(x: np.ndarray) -> np.ndarray:
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + EPSILON)


def whole_sequence_logits(weights: dict[str, np.ndarray], tokens: np.ndarray, window: int = CONTEXT) -> np.ndarray:
    x = weights["embedding"][tokens].astype(np.float64)
    positions = np.arange(len(tokens))
    q, k, v = ((rms_norm(x) @ weights[name].T).reshape(len(tokens), -1, HEAD_DIM) for name in "qkv")
    turns = np.exp(1j * positions[:, None, None] * FREQUENCIES)
    q, k = ((each.view(np.complex128) * turns).view(np.float64) for each in (q, k))
    behind = positions[:, None] - positions
    scores = np.where((behind >= 0) & (behind < window), np.einsum("qhd,khd->hqk", q, k) / HEAD_DIM**0.5, -np.inf)
    x = x + np.einsum("hqk,khd->qhd", softmax(scores), v).reshape(x.shape) @ weights["o"].T
    return rms_norm(x) @ weights["head"].T
