"""A worker process that can be told to kill or freeze itself at an awkward moment."""

import logging
import os
import sys
from multiprocessing.connection import Connection
from pathlib import Path

from streamdet.cli import app
from streamdet.kafka import clients, snapshots
from streamdet.kafka.partition import Partition
from streamdet.kafka.transactions import Transactions
from streamdet.kafka.workarounds import Producer

# After which call each moment comes, and for which of its arguments.
MOMENTS = {
    "in a commit, after the alerts": (Producer, "deliver", lambda _, sends: _has_alerts(sends)),
    "in a commit, after the offsets": (Producer, "_finish", lambda self, _: _is_open(self)),
    "just after a commit": (Producer, "commit", lambda _, sends, *__: _has_alerts(sends)),
    "in a snapshot": (snapshots, "upload", lambda *_: True),
    "in recovery": (Partition, "_replay", lambda *_: True),
}


def _has_alerts(sends) -> bool:
    return any(send.value.topic.endswith("-alerts") for send in sends)


def _is_open(producer: Producer) -> bool:
    return producer._transaction_manager._current_state.name == "IN_TRANSACTION"


def main(arguments: list[str], log: Path, orders: Connection, transactional: bool) -> None:
    """`orders` brings (moment, signal), and takes back a note just before the signal is raised."""
    sys.stderr = log.open("a", buffering=1)
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(process)d %(message)s")
    pending = {}

    def watch(moment: str, owner: object, name: str, applies) -> None:
        original = getattr(owner, name)

        def watched(*arguments):
            result = original(*arguments)
            while orders.poll():
                pending.update([orders.recv()])
            if moment in pending and applies(*arguments):
                logging.info("fault: %s %s", pending[moment].name, moment)
                orders.send(moment)
                os.kill(os.getpid(), pending.pop(moment))
            return result

        setattr(owner, name, watched)

    for moment, place in MOMENTS.items():
        watch(moment, *place)
    if not transactional:
        _publish_outside_the_transaction()
    app(arguments, standalone_mode=False)


def _publish_outside_the_transaction() -> None:
    publish, plain = Transactions._publish, []

    def outside(self: Transactions, checkpoint):
        plain[:] = plain or [clients.producer(self._kafka)]
        transactional, self._producer = self._producer, plain[0]
        sends = list(publish(self, checkpoint))
        self._producer = transactional
        return sends

    Transactions._publish = outside
