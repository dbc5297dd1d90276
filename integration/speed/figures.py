"""Takes medians, and prints them as rows of a table."""

import statistics
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from speed.bench import Failed

HEADER = "| Measure | Who | Median | Ratio | Target |\n|---|---|---|---|---|"


@dataclass
class Figure:
    measure: str
    who: str
    amount: str
    ratio: float | None = None
    target: str = ""

    def __str__(self) -> str:
        ratio = "" if self.ratio is None else f"{self.ratio:.2f}"
        return f"| {self.measure} | {self.who} | {self.amount} | {ratio} | {self.target} |"


def timed(measure: str, who: str, seconds: float, baseline: float, limit: float | None = None) -> Figure:
    amount = f"{seconds * 1000:.2f} ms" if seconds < 1 else f"{seconds:.2f} s"
    ratio = seconds / baseline
    return Figure(measure, who, amount, ratio, "" if limit is None else target(f"{limit:.3g}", ratio <= limit))


def target(text: str, is_met: bool) -> str:
    return text if is_met else f"{text}, MISSED"


def medians(rounds: int, contenders: Mapping[str, Callable[[], float]]) -> dict[str, float]:
    """They take turns, in a rotating order, so that drift hits all alike. A first run warms each up."""
    times: dict[str, list[float]] = {}
    for name, contender in contenders.items():
        try:
            contender()
            times[name] = []
        except Failed as failure:
            print(f"{name} is left out: {failure}", file=sys.stderr)
    names = list(times)
    for turn in range(rounds):
        for name in names[turn % len(names) :] + names[: turn % len(names)]:
            times[name].append(contenders[name]())
    return {name: statistics.median(seconds) for name, seconds in times.items()}
