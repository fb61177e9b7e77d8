"""Memories as a service, in one process and over HTTP."""

import pytest

import mossy

UP, ALTERNATE = [1, 1, 1, 1, -1, -1, -1, -1], [1, -1, 1, -1, 1, -1, 1, -1]


@pytest.fixture
def memory(client):
    memory = client.memory("m", key_size=8, value_size=1, cells=512, active=8, associative=True)
    memory.write_many([(UP, [7]), (ALTERNATE, [-2])])
    return memory


def test_read_complete_and_sample(memory):
    reading = memory.read(UP)
    assert reading.value == pytest.approx([7])
    assert memory.complete([*UP[:4], None, None, None, None]).key == pytest.approx(UP)
    assert memory.complete(cells=reading.cells[:6]).value == pytest.approx([7])
    assert {round(memory.sample(seed=seed).value[0]) for seed in range(20)} == {7, -2}


def test_a_nudge_keeps_the_values(memory):
    before = memory.read_many([UP, ALTERNATE]), memory.info().digest
    memory.nudge()
    assert memory.read_many([UP, ALTERNATE]) == before[0]
    assert memory.info().digest != before[1]


def test_a_retried_write_is_stored_once(memory):
    assert [memory.write(UP, [1], id="w").duplicate for _ in range(2)] == [False, True]
    with pytest.raises(mossy.Conflict):
        memory.write(UP, [2], id="w")
    assert memory.info().writes == 3


def test_a_batch_with_a_bad_key_stores_nothing(memory):
    digest = memory.info().digest
    with pytest.raises(mossy.InvalidInput, match=r"Item 1: .* 8 numbers"):
        memory.write_many([(UP, [1]), ([1, 2], [1])])
    assert memory.info().digest == digest


def test_a_shape_cannot_change(client, memory):
    client.memory("m", key_size=8, value_size=1)
    with pytest.raises(mossy.Conflict, match="key_size"):
        client.memory("m", key_size=9, value_size=1)


def test_a_plain_memory_does_not_complete(client):
    with pytest.raises(mossy.Conflict, match="associative"):
        client.memory("plain", key_size=8, value_size=1).complete(UP)


def test_a_memory_too_large_is_refused(client):
    with pytest.raises(mossy.InvalidInput, match="fewer `cells`"):
        client.memory("huge", key_size=1_000, value_size=1_000, cells=1_000_000)


def test_an_exported_memory_is_imported_whole(client, memory):
    copy = client.restore_memory("copy", memory.export())
    assert copy.info().digest == memory.info().digest
    assert [each.name for each in client.memories()] == ["copy", "m"]
    with pytest.raises(mossy.InvalidInput, match="kind 'memory'"):
        client.restore_agent("copy", memory.export())
