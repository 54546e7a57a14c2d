"""One process of a hand-batched confluent-kafka, msgspec and torch script.

It commits alerts and offsets in transactions. Unlike streamdet it has fixed partitions, trusts its
input to be whole and in order, and saves no state.
"""

import argparse
import gc
import time
from collections import defaultdict
from itertools import chain, count
from operator import attrgetter
from pathlib import Path

import msgspec
import numpy as np
import torch
from confluent_kafka import OFFSET_BEGINNING, Consumer, Message, Producer, TopicPartition

from benchmarks.peer_detector import Detector
from streamdet.models.model import Model

BATCH = 32_000  # records
KEYS = 100_000
COMMIT_EVERY = 0.5  # seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in "servers", "group", "readings", "alerts", "model":
        parser.add_argument(name)
    parser.add_argument("partitions", type=int, nargs="+")
    options = parser.parse_args()
    torch.set_num_threads(1)
    model = Model.load(Path(options.model))
    detector, channels = Detector(model, KEYS), model.facts.channels
    fields = [("sensor", str), ("ts", int), *((channel, float) for channel in channels)]
    decoder = msgspec.json.Decoder(msgspec.defstruct("Reading", fields, gc=False))
    sensor_of, values_of = attrgetter("sensor"), attrgetter(*channels)
    slot_of = defaultdict(count().__next__).__getitem__

    shared = {"bootstrap.servers": options.servers, "enable.metrics.push": False}
    fetching = {"enable.auto.commit": False, "fetch.queue.backoff.ms": 10}
    consumer = Consumer({**shared, **fetching, "group.id": options.group})
    producer = Producer({**shared, "transactional.id": f"{options.group}-{options.partitions[0]}"})
    producer.init_transactions()
    places = [TopicPartition(options.readings, p, OFFSET_BEGINNING) for p in options.partitions]
    consumer.assign(places)
    gc.disable()
    while True:
        producer.begin_transaction()
        deadline = time.monotonic() + COMMIT_EVERY
        while time.monotonic() < deadline:
            if not (messages := consumer.consume(BATCH, 0.1)):
                continue
            readings = decoder.decode_lines(b"\n".join(map(Message.value, messages)))
            slots = np.fromiter(map(slot_of, map(sensor_of, readings)), np.int32, len(readings))
            values = chain.from_iterable(map(values_of, readings))
            x = np.fromiter(values, np.float32, len(slots) * len(channels))
            with torch.inference_mode():
                rows, scores = detector.step(slots, x.reshape(len(slots), -1))
            for row, score in zip(rows.tolist(), scores.tolist(), strict=True):
                alert = {"key": readings[row].sensor, "time": readings[row].ts, "score": score}
                producer.produce(options.alerts, msgspec.json.encode(alert), alert["key"])
        if offsets := [place for place in consumer.position(places) if place.offset >= 0]:
            producer.send_offsets_to_transaction(offsets, consumer.consumer_group_metadata())
        producer.commit_transaction()


if __name__ == "__main__":
    main()
