"""One process of the usual Python route: Quix Streams with river's HalfSpaceTrees.

It is given every advantage: at-least-once delivery, and state in plain memory, which a restart
would lose. It imports nothing of ours, so that it can run in an environment of its own.
"""

import argparse
import tempfile
from collections import defaultdict

from quixstreams import Application
from river import anomaly, preprocessing

THRESHOLD = 0.99  # high, so that writing alerts costs it next to nothing


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in "servers", "group", "readings", "alerts":
        parser.add_argument(name)
    options = parser.parse_args()
    scalers, trees = defaultdict(preprocessing.MinMaxScaler), anomaly.HalfSpaceTrees(seed=0)

    def judge(reading: dict) -> list[dict]:
        sensor, time = reading.pop("sensor"), reading.pop("ts")
        scaler = scalers[sensor]
        scaler.learn_one(reading)
        scaled = scaler.transform_one(reading)
        score = trees.score_one(scaled)
        trees.learn_one(scaled)
        return [{"key": sensor, "time": time, "score": score}] if score > THRESHOLD else []

    quiet = {"enable.metrics.push": False}
    with tempfile.TemporaryDirectory() as folder:
        app = Application(
            options.servers,
            consumer_group=options.group,
            auto_offset_reset="earliest",
            commit_interval=0.5,
            consumer_extra_config={
                **quiet,
                "fetch.queue.backoff.ms": 10,  # the default second starves a fast consumer
                "heartbeat.interval.ms": 200,  # so that the group has formed before it is timed
            },
            producer_extra_config=quiet,
            state_dir=folder,
            loglevel="WARNING",
        )
        readings = app.dataframe(app.topic(options.readings))
        readings.apply(judge, expand=True).to_topic(app.topic(options.alerts))
        app.run()


if __name__ == "__main__":
    main()
