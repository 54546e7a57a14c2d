from streamdet.kafka import memory


def test_memory_is_given_back_once_at_the_end_of_a_backlog(monkeypatch):
    trimmer, trim, trimmed = memory.Trimmer(), memory._trim, []
    monkeypatch.setattr(memory, "_trim", lambda spare: trimmed.append(step) or trim(spare))
    for step, records in enumerate([0, 900, 0, 90_000, 900, 90_000, 900, 0, 0, 900, 0]):
        trimmer.tend(records, now=step * memory.CALM / 2)
    assert trimmed == [7]
