"""Results, as a Markdown table and as an SVG chart."""

import math
from dataclasses import dataclass, field
from html import escape
from statistics import median

from harness import Row, Sample, Unit

HEADINGS = ["Row", "Workload", "warren", "Peer", "Ratio", "Target", "Spread", "CPU per message"]
WIDTHS = [26, 58, 10, 24, 6, 15, 11, 18]
PREFIXES = {-3: "n", -2: "µ", -1: "m", 0: "", 1: "k", 2: "M", 3: "G"}


def three_digits(value: float) -> str:
    return f"{float(f'{value:.3g}'):g}"


def times(ratio: float) -> str:
    """Rounded down, so that a near miss never reads as the target."""
    return f"{three_digits(ratio)}x" if math.isinf(ratio) else f"{math.floor(ratio * 100) / 100:g}x"


def quantity(value: float, unit: Unit) -> str:
    value = float(f"{value:.3g}")
    lowest = -3 if unit is Unit.SECONDS else 0
    power = max(lowest, min(3, math.floor(math.log10(abs(value)) / 3))) if value else 0
    return f"{three_digits(value / 1000 ** power)} {PREFIXES[power]}{unit.value}"


def spread(samples: list[Sample]) -> str:
    """Half the range, as a share of the median."""
    values = [sample.value for sample in samples]
    return f"±{(max(values) - min(values)) / 2 / (median(values) or 1):.0%}"


@dataclass
class Result:
    name: str
    row: Row
    warren: list[Sample] = field(default_factory=list)
    peer: list[Sample] = field(default_factory=list)
    note: str = ""  # Why a side has no samples.
    failed: bool = False

    def advantage(self, ours: float, theirs: float) -> float:
        more, less = (ours, theirs) if self.row.unit is Unit.PER_SECOND else (theirs, ours)
        return more / less if less > 0 else math.inf

    def typical(self) -> list[Sample]:
        """warren's sample and the peer's, from the run whose ratio is the median.

        A machine's speed can change severalfold between runs, so only neighbours are compared.
        Without both sides, this is the median sample of the one that ran.
        """
        runs = sorted(zip(self.warren, self.peer),
                      key=lambda run: self.advantage(run[0].value, run[1].value))
        if runs:
            return list(runs[(len(runs) - 1) // 2])
        samples = sorted(self.warren or self.peer, key=lambda sample: sample.value)
        return samples[len(samples) // 2:][:1]

    @property
    def ratio(self) -> float | None:
        """How many times better warren is than the peer."""
        samples = self.typical()
        return self.advantage(samples[0].value, samples[1].value) if len(samples) == 2 else None

    @property
    def met(self) -> bool | None:
        if self.row.target is not None and self.ratio is not None:
            return self.ratio >= self.row.target
        if self.row.limit is not None and self.warren:
            return self.advantage(self.typical()[0].value, self.row.limit) >= 1
        return None

    def target_text(self) -> str:
        verdict = {True: " met", False: " MISSED", None: ""}[self.met]
        if self.row.target is not None:
            return f"{three_digits(self.row.target)}x{verdict}"
        return "" if self.row.limit is None else quantity(self.row.limit, self.row.unit) + verdict

    def cells(self) -> list[str]:
        row = self.row
        sides = [samples for samples in (self.warren, self.peer) if samples]
        figures = [quantity(sample.value, row.unit) for sample in self.typical()]
        return [self.name, row.title,
                figures[0] if self.warren else "",
                f"{figures[-1]} {row.peer_name}" if self.peer else self.note,
                "" if self.ratio is None else times(self.ratio),
                self.target_text(),
                " / ".join(spread(samples) for samples in sides if len(samples) > 1),
                " / ".join(quantity(sample.cpu_s, Unit.SECONDS) for sample in self.typical()
                           if sample.cpu_s is not None)]


def table_line(cells: list[str]) -> str:
    return "| " + " | ".join(cell.ljust(width) for cell, width in zip(cells, WIDTHS)) + " |"


def table_head(title: str) -> str:
    return "\n".join([f"\n## {title}\n", table_line(HEADINGS),
                      table_line(["-" * width for width in WIDTHS])])


def chart(results: list[Result]) -> str:
    """A pair of bars for each charted row, scaled to the longer of the two."""
    shown = [(result, result.ratio) for result in results if result.row.charted and result.ratio]
    step, left, longest = 44, 400, 300
    width, height = 900, step * len(shown) + 16
    parts = [f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" '
             'font-family="sans-serif" font-size="13" fill="#222">',
             "<title>warren beside its peers</title>",
             f'<rect width="{width}" height="{height}" fill="#fff"/>']
    for index, (result, ratio) in enumerate(shown):
        top, row = 12 + index * step, result.row
        parts.append(f'<text x="{left - 10}" y="{top + 21}" text-anchor="end">'
                     f"{escape(row.title)}</text>")
        ours, theirs = result.typical()
        bars = [(ours.value, f"warren, {times(ratio)}", "#1d6fb8"),
                (theirs.value, row.peer_name, "#a9b1ba")]
        for place, (value, label, colour) in enumerate(bars):
            length = longest * value / max(bar[0] for bar in bars)
            y = top + 17 * place
            parts.append(f'<rect x="{left}" y="{y}" width="{length:.1f}" height="15" '
                         f'fill="{colour}"/><text x="{left + length + 6:.1f}" y="{y + 12}">'
                         f"{quantity(value, row.unit)} {escape(label)}</text>")
    return "\n".join([*parts, "</svg>\n"])
