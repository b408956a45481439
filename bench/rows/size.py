"""What an embedded broker costs its host in time, code and memory."""

import os
import subprocess
from collections.abc import Iterator

from harness import ROOT, Bench, Row, Sample, Unit

TITLE = "Size"
ORDER = 3
COMPILER = os.environ.get("CC", "cc").split()
CORE = ["base", "message", "route", "queue", "journal", "broker"]


def stripped_size(bench: Bench, folders: list[str]) -> Sample:
    """Of a shared library made from some of lib/, less the parts of base that those never use."""
    build = bench.make("libwarren.a").parent
    objects = [build / "objects" / source.relative_to(ROOT).with_suffix(".o")
               for folder in folders for source in ROOT.glob(f"lib/{folder}/*.c")]
    library = build / "stripped.so"
    subprocess.run([*COMPILER, "-shared", "-s", "-pthread",
                    "-Wl,--gc-sections,--no-undefined", "-o", str(library), *map(str, objects)],
                   check=True)
    return Sample(library.stat().st_size)


def program_size(bench: Bench) -> Sample:
    """Of a small program that publishes and consumes, linked with the archive and no options."""
    archive = bench.make("libwarren.a")
    program = archive.with_name("stripped")
    subprocess.run([*COMPILER, "-O2", "-s", "-pthread", f"-I{ROOT}/include", "-o", str(program),
                    str(ROOT / "examples/publish_subscribe.c"), str(archive)], check=True)
    return Sample(program.stat().st_size)


def rows(bench: Bench) -> Iterator[Row]:
    yield Row("open", "Open and close an in-memory broker", Unit.SECONDS,
              bench.side("growth", "brokers", 1000, figure="open"), limit=100e-6)
    yield Row("program", "Stripped program that uses only the core, in memory", Unit.BYTES,
              lambda: program_size(bench))
    yield Row("core", "Stripped code, core with journal and administration", Unit.BYTES,
              lambda: stripped_size(bench, CORE))
    yield Row("modules", "Stripped code, every module", Unit.BYTES,
              lambda: stripped_size(bench, ["*"]))
    yield Row("message", "Resident per queued message, beyond its 16 B body", Unit.BYTES,
              bench.side("growth", "backlog", 1_000_000, figure="resident"), limit=64)
    yield Row("queue", "Resident per idle queue", Unit.BYTES,
              bench.side("growth", "queues", 100_000, figure="resident"), limit=1000)
