"""`init`, `check`, `detect --report` and `tune` on a simulated fleet, as whole commands.

python -m benchmarks.tools
"""

import argparse
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks import stream
from benchmarks.markdown import print_table

COMMANDS = (
    "--help",
    "init fleet.parquet --force",
    "check --offline -c streamdet.yaml",
    "check fleet.parquet -c streamdet.yaml",
    "detect fleet.parquet -c streamdet.yaml",
    "detect fleet.parquet -c streamdet.yaml --report report.html",
    "tune fleet.parquet -c streamdet.yaml",
)


def measure(folder: Path) -> Iterator[tuple[str, str]]:
    for command in COMMANDS:
        began = time.perf_counter()
        program = [sys.executable, "-m", "streamdet", *command.split()]
        subprocess.run(program, cwd=folder, check=True, capture_output=True)
        yield f"`{command}`", f"{time.perf_counter() - began:.2f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keys", type=int, default=1000)
    parser.add_argument("--rows", type=int, default=1_000_000)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder, steps = Path(name), range(options.rows // options.keys)
        readings = stream.readings(options.keys, steps, fault_every=20_000)
        readings.write_parquet(folder / "fleet.parquet")
        print_table(["Command", "Seconds"], measure(folder))
        print(f"The report is {(folder / 'report.html').stat().st_size / 1e6:.1f} MB.")


if __name__ == "__main__":
    main()
