"""A scenario: keys that go through phases of a NATO pattern, and the truth about their faults."""

import difflib
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Literal, NamedTuple, Self

import numpy as np
from pydantic import Field, field_validator, model_validator

from streamdet.config.base import Section
from streamdet.config.loading import read_yaml, validate
from streamdet.errors import InputError
from streamdet.records.batch import Batch, Layout, word_code
from streamdet.replay import nato

MAX_LETTERS = 100_000_000
START = 1_767_225_600 * 10**9  # 2026-01-01, where a scenario written to a file begins
_BATCH_ROWS = 5000

# A wheel holds the checkout's replay/ folder as scenarios/.
_HERE = Path(__file__).parent
BUILT_IN = _HERE / "scenarios" if (_HERE / "scenarios").is_dir() else _HERE.parents[1] / "replay"


class Phase(Section):
    subset: nato.Subset
    steps: int = Field(ge=1)
    fault: nato.Fault = "shuffle"

    @property
    def abnormal(self) -> bool:
        return self.subset in ("abnormal", "abnoise")

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if "fault" in self.model_fields_set and not self.abnormal:
            raise ValueError("only the subsets abnormal and abnoise have a fault")
        if self.abnormal and self.fault in ("shuffle", "reverse") and self.steps < 2:
            raise ValueError(f"`{self.fault}` needs at least 2 steps")
        return self


class Injection(NamedTuple):
    """One key's abnormal phase."""

    key: str
    phase: int  # from 1
    fault: str
    first_step: int  # of the key's readings, from 0
    last_step: int
    first_row: int  # of all keys' readings
    last_row: int
    start: int  # ns since the epoch
    end: int


class Scenario(Section):
    pattern: str = nato.SETS["set-c"]
    form: Literal["one-hot", "words"] = "one-hot"
    keys: int = Field(20, ge=1, le=100_000)
    rate: float = Field(1000, ge=0.001)  # records a second, of all keys together
    seed: int = Field(0, ge=0)
    noise: float = Field(nato.NOISE, gt=0, le=10)
    phases: Annotated[list[Phase], Field(min_length=1)]

    @field_validator("pattern")
    @classmethod
    def _is_letters(cls, pattern: str) -> str:
        letters = nato.SETS.get(pattern.lower(), pattern)
        if not set(letters) <= set(nato.LETTERS) or len(set(letters)) < 2:
            raise ValueError("expected set-a, set-b, set-c, or two or more letters from A to O")
        return letters

    @model_validator(mode="after")
    def _is_possible(self) -> Self:
        if self.keys * self.steps > MAX_LETTERS or self.steps * self.interval > 10**18:
            raise ValueError(f"a scenario holds at most {MAX_LETTERS} records, over 30 years")
        if self.form == "words" and any("noise" in phase.subset for phase in self.phases):
            raise ValueError("words take no noise: use the subsets clear and abnormal")
        foreign = any(phase.fault == "foreign" for phase in self.phases)
        if foreign and len(set(self.pattern)) == len(nato.LETTERS):
            raise ValueError("the pattern uses every letter, so none is foreign")
        return self

    @property
    def steps(self) -> int:
        return sum(phase.steps for phase in self.phases)

    @property
    def interval(self) -> int:
        """ns between a key's readings: whole milliseconds, which Kafka's timestamps can hold."""
        return max(round(1000 * self.keys / self.rate), 1) * 10**6

    @property
    def names(self) -> list[str]:
        return [f"nato-{key:0{len(str(self.keys - 1))}d}" for key in range(self.keys)]

    @property
    def layout(self) -> Layout:
        if self.form == "words":
            return Layout(("word",), categorical=frozenset({"word"}))
        return Layout(nato.WORDS)

    def batches(self, start: int = START) -> Iterator[Batch]:
        """All keys' readings of one step, then those of the next."""
        rng = np.random.default_rng(self.seed)
        places = rng.integers(len(self.pattern), size=self.keys)  # each key starts elsewhere
        names, step, size = self.names, 0, max(_BATCH_ROWS // self.keys, 1)
        words = {word_code(word): word for word in nato.WORDS} if self.form == "words" else {}
        for phase in self.phases:
            letters = np.empty((phase.steps, self.keys), np.uint8)
            for key, place in enumerate(places.tolist()):
                own = nato.repeat(self.pattern, phase.steps, place + step)
                if phase.abnormal:
                    own = nato.corrupt(own, phase.fault, self.pattern, rng)
                letters[:, key] = own
            noise = self.noise if "noise" in phase.subset else 0
            for first in range(0, phase.steps, size):
                part = letters[first : first + size].ravel().astype(np.intp)
                rows = (step + first) * self.keys + np.arange(len(part))
                yield Batch(
                    names,
                    (rows % self.keys).astype(np.int32),
                    start + rows // self.keys * self.interval,
                    np.array([*words])[part, None] if words else nato.one_hot(part, noise, rng),
                    np.empty((len(rows), 0)),
                    rows,
                    words,
                )
            step += phase.steps

    def truth(self, start: int = START) -> list[Injection]:
        injections, step = [], 0
        for number, phase in enumerate(self.phases, 1):
            steps = step, step + phase.steps - 1
            times = start + steps[0] * self.interval, start + steps[1] * self.interval
            for key, name in enumerate(self.names if phase.abnormal else ()):
                rows = steps[0] * self.keys + key, steps[1] * self.keys + key
                injections.append(Injection(name, number, phase.fault, *steps, *rows, *times))
            step += phase.steps
        return injections


def built_in() -> list[str]:
    return sorted(path.stem for path in BUILT_IN.glob("*.yaml"))


def is_scenario(source: str) -> bool:
    path = Path(source)
    return path.suffix in (".yaml", ".yml") or not (source == "-" or path.suffix or path.exists())


def load_scenario(source: str, rate: float | None = None) -> Scenario:
    """A YAML file, or the name of a built-in scenario."""
    path = Path(source)
    if not path.is_file():
        name = source.lower().removeprefix("replay/").removesuffix(".yaml")
        if name not in built_in():
            close = difflib.get_close_matches(name, built_in(), n=1)
            hint = f"Did you mean {close[0]}?" if close else f"Built in: {', '.join(built_in())}"
            raise InputError(f"there is no file or scenario `{source}`. {hint}")
        path = BUILT_IN / f"{name}.yaml"
    tree, origins = read_yaml(path)
    return validate(Scenario, tree | {"rate": rate} if rate else tree, origins)
