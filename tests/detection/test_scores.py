"""Each of the four scores equals its formula, worked out here from the stored weights and masks."""

from typing import get_args

import numpy as np
import pytest
from river import stats, utils

from streamdet.config.detection import ScoreName
from streamdet.detection import state, windows
from streamdet.detection.keytable import KeyTable
from streamdet.models.executors import make_executor
from streamdet.models.scores import is_bayesian, squared_errors
from tests.detection.streams import batch_of, judge, waves


def dense(weights, x, masks):
    for depth, mask in enumerate(masks):
        x = np.maximum(x, 0) if depth else x
        x = weights[f"layers.{depth}.weight"] @ (x * mask) + weights[f"layers.{depth}.bias"]
    return x


def lstm(weights, name, inputs):
    w = {part: weights[f"{name}.{part}_l0"] for part in ("weight_ih", "weight_hh", "bias_ih")}
    h = c = np.zeros(w["weight_hh"].shape[1])
    for x in inputs:
        gates = w["weight_ih"] @ x + w["weight_hh"] @ h + w["bias_ih"]
        i, f, g, o = np.split(gates + weights[f"{name}.bias_hh_l0"], 4)
        c = c / (1 + np.exp(-f)) + np.tanh(g) / (1 + np.exp(-i))
        h = np.tanh(c) / (1 + np.exp(-o))
        yield h


def encoder_decoder(weights, x, masks):
    *_, code = lstm(weights, "encoder", x * masks[0])
    states = np.array([*lstm(weights, "decoder", [code * masks[1]] * len(x))])
    return ((states * masks[2]) @ weights["output.weight"].T + weights["output.bias"])[::-1]


@pytest.mark.parametrize("score", get_args(ScoreName))
@pytest.mark.parametrize(("name", "run"), [("dense", dense), ("window", encoder_decoder)])
def test_a_score_equals_its_formula(wave_model, name, run, score):
    network, reg = wave_model.networks[name], wave_model.facts.reg[name]
    x = np.random.default_rng(0).normal(size=network.masks[0].shape[1:]).astype(np.float32)

    passes = np.array(
        [run(network.weights, x, masks) for masks in zip(*network.masks, strict=True)]
    )
    plain = run(network.weights, x, [1] * len(network.masks))
    standard, bayesian = np.mean((x - plain) ** 2), np.mean((x - passes.mean(axis=0)) ** 2)
    weight = 1 + passes.var(axis=0).mean() / reg
    formulas = {
        "standard": standard,
        "bayesian": bayesian,
        "weighted_standard": standard * weight,
        "weighted_bayesian": bayesian * weight,
    }

    estimate = make_executor(network, is_bayesian(score), "cpu").estimate(x[None])
    assert squared_errors(score, x[None], estimate, reg).mean() == pytest.approx(
        formulas[score], rel=3e-4
    )


@pytest.mark.parametrize("head", ["forecast", "window", "dense"])
def test_the_score_setting_reaches_each_network(wave_model, head):
    batch, heads = batch_of(waves(400)), f"model.heads=[{head}]"
    scores = [
        judge(wave_model, batch, heads, f"model.score={s}").score for s in get_args(ScoreName)
    ]
    assert len({score.tobytes() for score in scores}) == 4


def test_window_statistics_agree_with_rivers():
    batch, table = batch_of(np.random.default_rng(0).normal(size=(256, 1, 1))), KeyTable(1)
    state.add_state(table, state.Shape(1, 0, 0, 1, 0, False))
    slots, _ = table.assign(batch)
    table["units"][0, :2, 0] = 0, 1
    seen = windows.observe(state.State.of(table), slots, batch.time, batch.readings, 1000)
    for span, size in enumerate(state.SPANS):
        highest, lowest = stats.RollingMax(size), stats.RollingMin(size)
        start, mean = utils.Rolling(stats.Mean, window_size=256), stats.EWMean(2 / size)
        for row, value in enumerate(batch.readings[:, 0]):
            for statistic in (highest, lowest, start):
                statistic.update(value)
            if row >= size // 2 - 1:  # the fading mean starts from the plain mean of half a span
                mean.update(start.get() if row == size // 2 - 1 else value)
        got = seen.statistics[-1, np.add([windows.MEAN, windows.HIGH, windows.LOW], span), 0]
        assert got == pytest.approx([mean.get(), highest.get(), lowest.get()], abs=1e-5)
