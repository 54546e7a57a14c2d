"""Faults of kafka-python 3.0.13 and their remedies: every use of its private parts is here.

tests/kafka/test_workarounds.py shows each fault on a real broker, with the stock client.
"""

import io
import ssl
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer, errors
from kafka.consumer.fetcher import Fetcher
from kafka.coordinator.assignors.cooperative_sticky import CooperativeStickyAssignor
from kafka.net.compat import KafkaNetClient
from kafka.net.manager import KafkaConnectionManager
from kafka.net.selector import NetworkSelector
from kafka.protocol.parser import KafkaProtocol
from kafka.structs import ConsumerGroupMetadata, OffsetAndMetadata, TopicPartition

from streamdet.kafka.failures import PERMANENT
from streamdet.kafka.wire import Fetched, unpack

_TIMEOUTS = errors.KafkaTimeoutError, errors.RequestTimedOutError


def _receive(transport: Any) -> tuple[bytes, Exception | None]:
    """The stock method reads 4 KB at a time, waiting for the GIL after each. It also reports an
    end of stream together with the reply before it, so a refused password reads as a lost link."""
    parts: list[bytes] = []
    try:
        while part := transport._sock.recv(1 << 20):
            parts.append(part)
        failure = errors.KafkaConnectionError("socket disconnected")
    except (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError):
        failure = None
    except OSError as error:
        failure = errors.KafkaConnectionError(error)
    return b"".join(parts), None if parts else failure  # the next read meets the failure again


class _Reply(io.BytesIO):
    def read(self, size: int | None = -1) -> Any:
        """The decoder asks for all that follows the header, and needs no copy of it."""
        return memoryview(self.getvalue())[self.tell() :] if size == -1 else super().read(size)


class _Parser(KafkaProtocol):  # type: ignore[misc]
    """The stock one copies each reply six times while it holds the GIL."""

    _parts: tuple[bytes, ...] = ()
    _missing = 4  # bytes until the next reply's size is known, or the reply is whole

    def receive_bytes(self, data: bytes) -> list[Any]:
        self._parts, self._missing, replies = (*self._parts, data), self._missing - len(data), []
        while self._missing <= 0:
            received = b"".join(self._parts)
            self._validate_frame_size(size := int.from_bytes(received[:4], signed=True))
            self._parts, self._missing = (received,), 4 + size - len(received)
            if self._missing <= 0:
                reply, rest = _Reply(received[: 4 + size]), received[4 + size :]
                reply.seek(4)
                replies.append(self._process_response(reply))
                self._parts, self._missing = (rest,), 4 - len(rest)
        return replies


class _Connections(KafkaConnectionManager):  # type: ignore[misc]
    """Remembers why a connection failed: the stock error says only "Unable to bootstrap",
    and that after trying a refused password again and again."""

    last_failure: Exception | None = None

    async def _build_transport(self, node: Any, **options: Any) -> Any:
        transport = await super()._build_transport(node, **options)
        transport._sock_recv = partial(_receive, transport)
        return transport

    async def _connect(self, node: Any, conn: Any, **options: Any) -> None:
        def connection_made(transport: Any) -> None:
            type(conn).connection_made(conn, transport)
            conn.parser.__class__ = _Parser

        conn.connection_made = connection_made
        await super()._connect(node, conn, **options)
        failure = conn.init_future.exception
        if isinstance(failure, PERMANENT) and self.cluster.is_bootstrap(node.node_id):
            self._auth_failures[node.node_id] = failure  # raised in place of another attempt
        # The last attempt is cut short by the deadline, which says nothing.
        if failure and not (self.last_failure and isinstance(failure, _TIMEOUTS)):
            self.last_failure = failure


class NetClient(KafkaNetClient):  # type: ignore[misc]
    def __init__(self, **settings: Any) -> None:
        net = NetworkSelector(**settings)
        super().__init__(net, _Connections(net, **settings))

    @property
    def last_failure(self) -> Exception | None:
        return self._manager.last_failure  # type: ignore[no-any-return]

    def await_ready(self, node_id: Any, timeout_ms: int = 30_000) -> bool:
        """The stock one raises while a broker is down, and the sender then drops its request."""
        try:
            return bool(super().await_ready(node_id, timeout_ms))
        except errors.KafkaConnectionError:
            return False


class Producer(KafkaProducer):  # type: ignore[misc]
    """A producer whose every wait ends, and which commits nothing that was not delivered."""

    def deliver(self, sends: Sequence[Any]) -> list[int]:
        """Wait for what `send` returned, and give the offsets. `flush` alone hides failures."""
        self.flush(self.config["max_block_ms"] / 1000)
        return [send.get(self.config["max_block_ms"] / 1000).offset for send in sends]

    def commit(
        self,
        sends: Sequence[Any],
        offsets: Mapping[TopicPartition, int],
        member: ConsumerGroupMetadata,
    ) -> list[int]:
        """End the transaction, and give the offsets of `sends`. After an error, `abandon`.

        The stock commit succeeds although a batch expired, and has no timeout. After an abort,
        the stock producer would put that transaction's offsets into the next.
        """
        delivered = self.deliver(sends)
        positions = {place: OffsetAndMetadata(offset, "", -1) for place, offset in offsets.items()}
        self._finish(self._transaction_manager.send_offsets_to_transaction(positions, member))
        self._finish(self._transaction_manager.begin_commit())
        return delivered

    def _partition(self, topic: str, *arguments: Any) -> Any:
        """For a partition newer than its metadata, the stock error is none that invites a retry."""
        try:
            return super()._partition(topic, *arguments)
        except ValueError as error:
            raise errors.UnknownTopicOrPartitionError(str(error)) from None

    def _finish(self, request: Any) -> None:
        self._sender.wakeup()
        if not request.wait(self.config["max_block_ms"]):
            raise errors.KafkaTimeoutError("the broker did not answer a commit")

    def abandon(self) -> None:
        """Close at once. The stock `close` raises, and stays open, if records are undelivered."""
        self._closed = True
        self._sender.force_close()


class Assignor(CooperativeStickyAssignor):  # type: ignore[misc]
    """The stock assignor goes on claiming its partitions after the group has expelled it.

    The leader may then hand them back while another worker is still giving them up.
    """

    def __init__(self, member_id: Callable[[], str]) -> None:
        super().__init__()
        self._member_id = member_id
        self._owner = ""

    def on_assignment(self, assignment: Any, generation: int) -> None:
        super().on_assignment(assignment, generation)
        self._owner = self._member_id()

    def metadata(self, topics: Any) -> Any:
        if self._member_id() != self._owner:
            self.member_assignment = None
        return super().metadata(topics)


def must_join(consumer: KafkaConsumer) -> bool:
    """Show the group that this member is alive, and say whether it is rebalancing."""
    consumer._coordinator.poll_heartbeat()
    return bool(consumer._coordinator.need_rejoin())


def join(consumer: KafkaConsumer, check: Callable[[], None]) -> ConsumerGroupMetadata:
    """See one rebalance through. `check` is called while waiting, and may raise.

    Stock `poll` discards a join that ends between two calls. The result is what fences this
    member's commits: an expelled consumer's `group_metadata()` is one that the broker never checks.
    """

    async def rebalance() -> ConsumerGroupMetadata:
        await consumer._coordinator.ensure_active_group_async()
        return consumer.group_metadata()

    done = threading.Event()
    joined = consumer._manager.call_soon(rebalance).add_both(lambda _: done.set())
    while not done.wait(0.1):
        check()
    if joined.failed():
        raise joined.exception
    if joined.value.generation_id < 0:
        raise errors.UnknownMemberIdError("expelled from the group while joining it")
    return joined.value


def list_offsets(
    ask: Callable[[list[TopicPartition]], dict[TopicPartition, int]], places: list[TopicPartition]
) -> dict[TopicPartition, int]:
    """`end_offsets` and its kin raise KeyError when only some partitions have a known leader."""
    try:
        return ask(places)
    except KeyError as error:
        raise errors.LeaderNotAvailableError(error) from None


def group_offsets(admin: KafkaAdminClient, group: str) -> dict[TopicPartition, int]:
    """The admin client never forgets a group's coordinator, even when that broker is dead."""
    admin._manager.cluster._coordinators.clear()
    return {place: one.offset for place, one in admin.list_group_offsets(group)[group].items()}


class _WholeFetch(Fetcher.PartitionRecords):  # type: ignore[misc]
    """Yields a partition's fetched bytes as one item, where the stock class makes an object of
    each record, and raises on the empty control batch that compaction can leave."""

    def _unpack_records(self, _: Any, records: Any, *__: Any) -> Iterator[Fetched]:
        aborted = [(one.first_offset, one.producer_id) for one in self.aborted_transactions]
        fetched = unpack(records._buffer, self.fetch_offset, aborted)
        if fetched.end > self.fetch_offset:
            self.next_fetch_offset, self.leader_epoch = fetched.end, fetched.leader_epoch
            yield fetched
        self.drain()

    def _maybe_skip_record(self, _: Fetched) -> bool:
        return False


def fetch_whole(consumer: KafkaConsumer) -> None:
    """Make `poll` return `Fetched` items in place of records, and fetch only when it has none.

    The stock one asks for more as it returns some, and those go stale while the caller works. It
    also sleeps for 100 ms if a reply arrives just after it has looked for one. And a wait that runs
    out leaves a reference cycle, which holds its callers' records until a full collection.
    """
    fetcher = consumer._fetcher

    def fetch_records(most: int, timeout_ms: float, **_: Any) -> tuple[Any, bool]:
        """Also says whether there is nothing to wait for."""
        if records := fetcher.fetched_records(most)[0]:
            return records, False
        fetcher.send_fetches()
        pending, answered = [*fetcher._fetch_futures], threading.Event()
        if not fetcher._completed_fetches:
            if not pending:
                return {}, True
            for fetch in pending:
                fetch.add_both(lambda _: answered.set())
            answered.wait(timeout_ms / 1000)
        return fetcher.fetched_records(most)[0], False

    fetcher.PartitionRecords, fetcher.fetch_records = _WholeFetch, fetch_records
