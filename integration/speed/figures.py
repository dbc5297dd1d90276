"""Times contenders in turns, and prints their medians as rows of a table."""

import statistics
import sys
import time
from collections.abc import Callable, Container, Iterator, Mapping
from dataclasses import dataclass

from speed.bench import Failed

HEADER = "| Measure | Who | Rounds | Median | Ratio | Target |\n|---|---|---|---|---|---|"
MAX_ROUNDS = 200


@dataclass
class Figure:
    measure: str
    who: str
    rounds: int
    amount: str
    ratio: float | None = None
    target: str = ""

    def __str__(self) -> str:
        ratio = "" if self.ratio is None else f"{self.ratio:.2f}"
        return f"| {self.measure} | {self.who} | {self.rounds} | {self.amount} | {ratio} | {self.target} |"


def target(text: str, is_met: bool) -> str:
    return text if is_met else f"{text}, MISSED"


class Race:
    """Contenders take turns, so that a drift in the machine's speed hits all alike."""

    def __init__(self, measure: str, seconds: float) -> None:
        self.measure, self.seconds = measure, seconds
        self.times: dict[str, list[float]] = {}

    def rounds(self) -> Iterator[int]:
        deadline = time.monotonic() + self.seconds
        for number in range(MAX_ROUNDS + 1):
            yield number
            if time.monotonic() > deadline:
                return

    def note(self, who: str, seconds: float) -> None:
        self.times.setdefault(who, []).append(seconds)

    def run(self, contenders: Mapping[str, Callable[[], float]], may_fail: Container[str] = ()) -> "Race":
        names = list(contenders)
        for number in self.rounds():
            first = number % len(names)
            for name in names[first:] + names[:first]:
                try:
                    self.note(name, contenders[name]())
                except Failed as failure:
                    if name not in may_fail:
                        raise
                    print(f"{self.measure}: {name} is left out: {failure}", file=sys.stderr)
                    names.remove(name)
                    self.times.pop(name, None)
        return self

    def counted(self, who: str) -> list[float]:
        """The first round only warms up, unless there was time for no other."""
        return self.times[who][1:] or self.times[who]

    def median(self, who: str) -> float:
        return statistics.median(self.counted(who))

    def figure(self, who: str, baseline: str, limit: float | None = None, less: float = 0) -> Figure:
        seconds = self.median(who) - less
        ratio = seconds / self.median(baseline)
        amount = f"{seconds * 1000:.2f} ms" if seconds < 1 else f"{seconds:.2f} s"
        goal = "" if limit is None else target(f"{limit:.3g}", ratio <= limit)
        return Figure(self.measure, who, len(self.counted(who)), amount, ratio, goal)

    def figures(self, baseline: str, limits: Mapping[str, float]) -> Iterator[Figure]:
        return (self.figure(who, baseline, limits.get(who)) for who in self.times)
