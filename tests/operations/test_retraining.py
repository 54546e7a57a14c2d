"""Drift, the contest and the switch, in backtests."""

import subprocess
import sys

import numpy as np
import pytest

from benchmarks.fleets import KINDS, Fleet
from streamdet.backtest import Backtest
from streamdet.config import load_config
from streamdet.detection.controls import SwitchModel
from streamdet.detection.detector import Detector
from streamdet.detection.training import refit
from streamdet.detection.verdicts import Fate, Verdicts
from streamdet.errors import StreamdetError
from streamdet.retraining import blocks
from streamdet.retraining.blocks import Block, Blocks
from streamdet.retraining.contest import contest
from streamdet.retraining.drift import Drift
from streamdet.retraining.misfit import Misfit
from streamdet.retraining.monitor import Monitor
from streamdet.retraining.process import ContestProcess
from tests.detection.streams import batch_of, fit, waves, white

KEYS = 8
QUICK = "training.steps=100", "alerts.accept_after=200"


def quick_waves(steps, keys, seed=1):
    return waves(4 * steps, keys, seed=seed)[::4]


def backtest(model, x, *settings, size=10**9):
    run, batch = Backtest(load_config(None, QUICK + settings), model.layout, model), batch_of(x)
    pieces = (batch[start : start + size] for start in range(0, len(batch), size))
    return run, Verdicts.join([*run.run(pieces)])


def judged(x, **options):
    return Verdicts.unjudged(batch_of(x, **options), Fate.JUDGED)


def blocks_of(x):
    cutter = Blocks(128)
    cutter.add(judged(x))
    return cutter.cut()


@pytest.fixture(scope="module")
def drifting():
    x = np.concatenate([waves(1500, KEYS), quick_waves(4000, KEYS)])
    x[5000:5010, 3, 1] += 3
    return x


def test_a_stale_model_is_replaced_once_and_the_next_fault_is_caught(model, drifting):
    run, verdicts = backtest(model, drifting)
    (retraining,) = run.retrainings
    assert "is adopted" in retraining
    switched = int(retraining.split()[1].rstrip(":"))
    (alert,) = [a for a in verdicts.alerts if a.status == "open" and a.source.offset > switched]
    assert (alert.key, alert.source.offset // KEYS) == ("k3", 5000)
    assert alert.model in retraining
    assert run.model is model
    assert (verdicts.fate[switched:] == Fate.JUDGED).all()


def test_retraining_does_not_depend_on_the_batches(model, drifting):
    (one, whole), (other, cut) = backtest(model, drifting), backtest(model, drifting, size=777)
    assert one.retrainings == other.retrainings != []
    assert whole.alerts == cut.alerts
    np.testing.assert_array_equal(whole.score, cut.score)


@pytest.mark.parametrize("off", ["retraining.enabled=false", "retraining.pin=a", "model.path=m"])
def test_retraining_can_be_turned_off(model, drifting, off):
    assert backtest(model, drifting, off)[0].retrainings == []


@pytest.mark.parametrize(("wait", "attempts"), [("12h", 1), ("10m", 2)])
def test_attempts_keep_their_distance(model, drifting, wait, attempts):
    x = np.concatenate([drifting, white(3000, KEYS)])
    assert len(backtest(model, x, f"retraining.wait={wait}")[0].retrainings) == attempts


@pytest.mark.parametrize("kind", KINDS)
def test_a_stationary_fleet_is_never_found_stale(kind):
    fleet, config = Fleet(kind, 4, [0]), load_config()
    monitor = Monitor(fit(fleet.read(600, 4), "training.steps=40"))
    for _ in range(40):
        monitor.add(Verdicts.unjudged(fleet.read(1000, 4), Fate.JUDGED))
        assert not monitor.review(config)
        assert not monitor.drift.stale


def test_a_slow_rise_is_noticed_and_a_fall_is_not():
    noise = np.random.default_rng(0).normal(0, 0.3, 3000)
    for slope, stale in (1, True), (-1, False):
        drift = Drift()
        for misfit in noise + np.linspace(0, slope, len(noise)):
            drift.update(misfit)
        assert drift.stale == stale


def test_a_challenger_that_is_no_better_loses_in_either_process(model):
    config, normal = load_config(None, ["training.steps=10"]), blocks_of(waves(512, KEYS))
    here, there = contest(model, normal, config), ContestProcess().run(model, normal, config)
    assert (here.won, there.won) == (False, False)
    assert there.ratio == pytest.approx(here.ratio, rel=0.01)


def test_a_training_process_that_dies_is_an_error_and_no_hang(model):
    process = ContestProcess()
    process.kill()
    with pytest.raises(StreamdetError, match="ended with status -9"):
        process.run(model, blocks_of(waves(512, KEYS)), load_config())


@pytest.mark.parametrize("better", [True, False])
def test_a_switch_of_model_raises_no_burst(model, better):
    config, keys = load_config(None, QUICK), 100
    other = refit(model, batch_of(quick_waves(500, KEYS, seed=7)), config)
    old, new = (model, other) if better else (other, model)
    detector = Detector(old, config)
    detector.offer(new)
    verdicts = detector.step(batch_of(quick_waves(3500, keys)), [SwitchModel(2500 * keys, new.id)])
    assert verdicts.opened[2500 * keys :].sum() <= 3


def test_blocks_hold_no_abnormal_reading():
    verdicts = judged(np.arange(1000.0).reshape(-1, 1, 1))
    verdicts.anomalous[[100, 500, 501]] = True
    cutter = Blocks(128)
    cutter.add(verdicts)
    starts = [block.readings[0, 0] for block in cutter.cut()]
    assert starts == [101, 229, 357, 502, 630, 758]


def test_the_sample_of_keys_is_bounded_and_follows_a_fleet_that_is_replaced(monkeypatch):
    monkeypatch.setattr(blocks, "ABSENT", 100)
    cutter, followed = Blocks(128), {}
    for prefix in "ab":
        for _ in range(4):
            cutter.add(judged(white(128, 200), prefix=prefix))
            followed[prefix] = {block.key for block in cutter.cut()}
    assert [len(keys) for keys in followed.values()] == [blocks.MOST_KEYS] * 2


def test_missing_constant_and_huge_readings_have_a_finite_misfit(model):
    block = Block("k", np.arange(128), np.ones((128, 3)))
    block.readings[:, 0], block.readings[:, 1] = np.nan, np.resize([1e308, -1e308], 128)
    misfit = Misfit(model)
    with np.errstate(over="raise", invalid="raise"):
        assert np.isfinite(misfit(misfit.standardise(block.readings[None]))).all()


def test_the_daemon_starts_without_torch_and_river():
    code = "import sys, streamdet.kafka.daemon; assert not {'torch', 'river'} & {*sys.modules}"
    subprocess.run([sys.executable, "-c", code], check=True)
