"""A size-bounded log of an agent's latest interactions, for inspection and export. No learner reads it.

An entry is the MessagePack array `[time, kind, *fields of an InteractionRecord]`, without `asked_questions`, since
each question has its own entry. Older entries are compressed in blocks, which makes a snapshot ten times as fast.
"""

from collections import deque
from collections.abc import Iterator
from compression import zstd
from itertools import islice

from msgspec import Raw, msgpack

from mossy_core import limits
from mossy_core.schemas.insight import EventKind
from mossy_stm.agents.records import InteractionRecord, Record

type NumberedEntry = tuple[int, float, EventKind, InteractionRecord]

_BLOCKS_PER_FULL_LOG = 256
_encode = msgpack.Encoder().encode
_decode_fields = msgpack.Decoder(list[Raw]).decode
_decode_entry = msgpack.Decoder(tuple[float, EventKind, InteractionRecord]).decode


class Block(Record):
    entry_count: int
    size_bytes: int  # of its entries, uncompressed
    compressed: bytes

    def decompress_entries(self) -> list[bytes]:
        try:
            encoded = zstd.ZstdDecompressor().decompress(self.compressed, max_length=2 * limits.LOG_BYTES)
        except zstd.ZstdError as error:
            raise ValueError("a block of the event log is corrupt") from error
        return msgpack.decode(encoded, type=list[bytes])


class EventLog:
    """The compressed `blocks`, then the encoded entries `tail`. `tail_offset` entries were written before `tail`."""

    def __init__(self, tail_offset: int, blocks: list[Block], tail: list[bytes]) -> None:
        self.tail_offset, self.blocks = tail_offset, deque(blocks)
        self.tail: list[bytes] = []
        self._block_bytes, self._tail_bytes = sum(block.size_bytes for block in blocks), 0
        for entry in tail:
            self._append_encoded(entry)

    def __len__(self) -> int:
        """Return the number of entries ever written, dropped ones included."""
        return self.tail_offset + len(self.tail)

    @property
    def dropped_count(self) -> int:
        return self.tail_offset - sum(block.entry_count for block in self.blocks)

    def append_entry(self, at: float, kind: EventKind, record: InteractionRecord) -> None:
        """Log `record` as an event of `kind` at the Unix time `at`."""
        fields = (
            at,
            kind,
            record.id,
            record.context,
            record.action_index,
            record.propensity,
            record.reward,
            record.next_context,
            record.correct_action,
        )
        # The empty tuple stands for `asked_questions`.
        self._append_encoded(_encode((*fields, (), record.fallback_action) if record.fallback_action else fields))

    def read_entries(self, after: int) -> Iterator[NumberedEntry]:
        """Yield the number, time, kind and record of each stored entry past the number `after`. Numbers start at 1."""
        offset = self.dropped_count
        for block in self.blocks:
            if offset + block.entry_count > after:
                yield from _decode_entries(block.decompress_entries(), offset, after)
            offset += block.entry_count
        yield from _decode_entries(self.tail, offset, after)

    def is_consistent(self) -> bool:
        """Return whether each block matches its header, and all are within the size limit."""
        if self.dropped_count < 0 or self._block_bytes > limits.LOG_BYTES:
            return False
        return all(block.size_bytes > 0 for block in self.blocks) and all(map(_is_valid_block, self.blocks))

    def _append_encoded(self, entry: bytes) -> None:
        self.tail.append(entry)
        self._tail_bytes += len(entry)
        if self._tail_bytes * _BLOCKS_PER_FULL_LOG > limits.LOG_BYTES:
            self._compress_tail()

    def _compress_tail(self) -> None:
        self.blocks.append(Block(len(self.tail), self._tail_bytes, zstd.compress(_encode(self.tail), level=1)))
        self.tail_offset, self._block_bytes = len(self), self._block_bytes + self._tail_bytes
        self.tail, self._tail_bytes = [], 0
        while self._block_bytes > limits.LOG_BYTES:
            self._block_bytes -= self.blocks.popleft().size_bytes


def _is_valid_block(block: Block) -> bool:
    entries = block.decompress_entries()
    return (len(entries), sum(map(len, entries))) == (block.entry_count, block.size_bytes)


def _decode_entries(entries: list[bytes], offset: int, after: int) -> Iterator[NumberedEntry]:
    skipped_count = min(max(after - offset, 0), len(entries))
    for number, entry in islice(enumerate(entries, offset + 1), skipped_count, None):
        at, kind, *record_fields = _decode_fields(entry)
        yield number, *_decode_entry(_encode((at, kind, record_fields)))  # nests the fields, to decode them as a record
