"""The streams of Park and Yun: a pattern of NATO letters, one-hot, repeated.

The paper names the subsets but gives no noise level or abnormal pattern. Those are ours.
"""

from typing import Literal

import numpy as np
from numpy.typing import NDArray

LETTERS = "ABCDEFGHIJKLMNO"
WORDS = (
    *("alpha", "bravo", "charlie", "delta", "echo", "foxtrot", "golf", "hotel"),
    *("india", "juliett", "kilo", "lima", "mike", "november", "oscar"),
)
SETS = {"set-a": "ABCDE", "set-b": LETTERS, "set-c": "ABCADEAFGAHIAJK"}
NOISE = 0.05  # the deviation of the Gaussian noise on each channel

Subset = Literal["clear", "noise", "abnormal", "abnoise"]
Fault = Literal["shuffle", "reverse", "stuck", "foreign"]
Letters = NDArray[np.intp]  # [steps] indices into LETTERS


def repeat(pattern: str, steps: int, start: int = 0) -> Letters:
    cycle = np.array([LETTERS.index(letter) for letter in pattern])
    return cycle[(start + np.arange(steps)) % len(cycle)]


def corrupt(letters: Letters, fault: Fault, pattern: str, rng: np.random.Generator) -> Letters:
    """A faulty stretch in place of a normal one. Its first letter is always wrong."""
    if fault == "foreign":
        unused = [index for index, letter in enumerate(LETTERS) if letter not in pattern]
        return rng.choice(unused, len(letters))
    if fault == "stuck":
        others = [LETTERS.index(letter) for letter in pattern if letter != LETTERS[letters[0]]]
        return np.full(len(letters), rng.choice(others))
    moved = rng.permutation(letters) if fault == "shuffle" else letters[::-1]
    return np.roll(moved, -int(np.argmax(moved != letters[0])))


def one_hot(letters: Letters, noise: float, rng: np.random.Generator) -> NDArray[np.float64]:
    """[..., 15]"""
    readings = np.eye(len(LETTERS))[letters]
    return np.round(readings + rng.normal(0, noise, readings.shape), 4) if noise else readings
