"""Made-up sensors, and a short way to run them through the Detector."""

import numpy as np

from streamdet.config import load_config
from streamdet.detection.detector import Detector
from streamdet.detection.sample import Sample
from streamdet.detection.training import train
from streamdet.records.batch import Batch, Layout

MONDAY = int(np.datetime64("2027-01-04", "ns").astype(np.int64))
SECOND = 10**9


def waves(steps, keys=1, channels=3, seed=0, noise=0.1):
    """[steps, keys, channels] noisy sines, each key at its own phase."""
    random = np.random.default_rng(seed)
    periods = 24 + 7 * np.arange(channels)
    angle = (
        2 * np.pi * (np.arange(steps)[:, None, None] / periods + random.random((keys, channels)))
    )
    return 20 + np.sin(angle) + noise * random.normal(size=(steps, keys, channels))


def white(steps, keys=1, channels=3, seed=0):
    return 20 + np.random.default_rng(seed).normal(size=(steps, keys, channels))


def layout_of(batch):
    return Layout(tuple(f"c{c}" for c in range(batch.readings.shape[1])))


def batch_of(x, interval=1, start=0, prefix="k"):
    """[steps, keys, channels] with the keys taking turns, `interval` seconds a step."""
    steps, keys, channels = x.shape
    return Batch(
        [f"{prefix}{key}" for key in range(keys)],
        np.tile(np.arange(keys, dtype=np.int32), steps),
        MONDAY + np.repeat(start + np.arange(steps), keys) * interval * SECOND,
        np.ascontiguousarray(x.reshape(steps * keys, channels)),
        np.empty((steps * keys, 0)),
        np.arange(steps * keys),
    )


def fit(batch, *settings, layout=None):
    config = load_config(None, settings)
    sample = Sample(config, layout or layout_of(batch))
    sample.add(batch)
    return train(sample, config)


def judge(model, batch, *settings):
    return Detector(model, load_config(None, settings)).step(batch)


def steps_of(verdicts, status="open", key=None):
    """The steps at which alerts of a status were raised."""
    keys = len(verdicts.rows.names)
    return [
        alert.source.offset // keys
        for alert in verdicts.alerts
        if alert.status == status and key in (None, alert.key)
    ]
