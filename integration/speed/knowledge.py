"""A search of a knowledge base, beside ripgrep's search of its folder."""

import random
from collections.abc import Iterator
from functools import partial
from itertools import accumulate
from pathlib import Path

from speed.bench import Bench
from speed.figures import Figure, Race

DOCUMENTS = 10_000
VOCABULARY = 50_000


def write_documents(top: Path, count: int) -> None:
    """Markdown of about 5 kB each, with words as unevenly used as a language's."""
    seeded = random.Random(1)
    words = ["".join(seeded.choices("abcdefghijklmnopqrstuvwxyz", k=seeded.randint(3, 9))) for _ in range(VOCABULARY)]
    weights = list(accumulate(1 / rank for rank in range(1, VOCABULARY + 1)))
    for number in range(count):
        file = top / f"part{number // 100}/page{number}.md"
        file.parent.mkdir(exist_ok=True)
        file.write_text("".join(f"# Part\n\n{' '.join(seeded.choices(words, cum_weights=weights, k=140))}\n\n" for _ in range(5)))
    (top / "query").write_text(" ".join(words[rank] for rank in (2, 300, 20_000)))


def recall(bench: Bench) -> Iterator[Figure]:
    count = DOCUMENTS * bench.scale
    folder = bench.project(f"documents-{count}", partial(write_documents, count=count))
    words = (folder / "query").read_text().split()
    bench.time([bench.autohand, "kb", "add", "documents", str(folder)], folder)
    contenders = {
        # Without the common word, whose matches would take it longer to print.
        "ripgrep": ["rg", "--ignore-case", "--line-number", "|".join(words[1:]), "."],
        "kb search": [bench.autohand, "kb", "search", *words],
    }
    race = Race("recall", bench.seconds).run({who: partial(bench.time, it, folder) for who, it in contenders.items()})
    bench.time([bench.autohand, "kb", "remove", "documents"], folder)
    yield from race.figures("ripgrep", {"kb search": 2})
