"""Set-C, replayed through the broker to a daemon that trains itself."""

import json
from pathlib import Path

import msgspec
import pytest

from benchmarks.rig import invoke
from streamdet.detection.alerts import Alert, Source
from streamdet.replay.demo import match_alerts
from streamdet.replay.scenario import load_scenario

CONFIG = Path(__file__).parents[2] / "configs" / "nato.yaml"
SCENARIO = "set-c-abnormal"


@pytest.mark.parametrize("mode", ["restore", "forecast"])
def test_every_abnormal_phase_raises_an_alert_and_no_clear_one_does(rig, mode):
    rig.config_file, rig.settings["model.mode"] = CONFIG, mode
    config, scenario = rig.config(), load_scenario(SCENARIO)
    invoke("replay", rig.settings, SCENARIO, "--rate=0", "--partitions=4", f"--config={CONFIG}")
    rig.partitions = 4
    rig.start()
    rig.catch_up(300)

    rows, steps = {}, dict.fromkeys(scenario.names, 0)  # of the scenario, by partition and offset
    for record in rig.records(config.kafka.input_topic):
        key = json.loads(record.value)["sensor"]
        rows[record.partition, record.offset] = steps[key] * scenario.keys + scenario.names.index(
            key
        )
        steps[key] += 1
    alerts = [
        msgspec.structs.replace(
            alert, source=Source(offset=rows[alert.source.partition, alert.source.offset])
        )
        for alert in msgspec.convert(rig.alerts(), list[Alert])
    ]
    faults = scenario.truth()
    caught, false = match_alerts(faults, alerts, 2 * config.model.window * scenario.keys)
    assert (scenario.keys, len(faults)) == (20, 80)
    assert [fault for fault in faults if fault not in caught] == []
    assert false == []
