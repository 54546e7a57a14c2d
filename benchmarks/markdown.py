"""Tables as the benchmarks print them."""

from collections.abc import Iterable, Sequence


def print_table(header: Sequence[object], rows: Iterable[Sequence[object]]) -> None:
    """Each row is printed as soon as it is known."""
    _print_row(header)
    print("|---" * len(header) + "|")
    for row in rows:
        _print_row(row)
    print()


def _print_row(cells: Sequence[object]) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)
