"""Fills the tables and draws the chart of docs/reference/benchmarks.md: python -m benchmarks.report

recorded.json holds the page's rows. Each benchmark in build/bench.json replaces its own there, and the others stay.
"""

from collections.abc import Iterable, Sequence
from itertools import filterfalse
from pathlib import Path

from benchmarks.results import RESULTS, Row, describe, figure, read_rows, replace_rows, score

PAGE = Path(__file__).parent.parent / "docs" / "reference" / "benchmarks.md"
RECORDED = Path(__file__).with_name("recorded.json")
_START, _END = "<!-- results: written by python -m benchmarks.report -->", "<!-- end of results -->"
_HEADINGS = ("Work", "Emberlog", "Against", "Its figure", "Ratio", "Target", "Outcome")
_COLOURS = {True: "#2a6fb0", False: "#d9731a", None: "#999999"}  # by whether the target was met
# The other side is Emberlog too when its name starts so.
_OWN_SIDES = ("Emberlog at", "a tenth of", "10 partitions", "one bucket", "the second quarter", "tiering off")


def is_against_peer(row: Row) -> bool:
    return "error" in row or not row["peer"]["name"].startswith(_OWN_SIDES)


def fill(page: str, rows: Sequence[Row]) -> str:
    runs: dict[tuple[str, str, str], list[Row]] = {}
    for row in rows:
        runs.setdefault((row["date"], row["machine"], row.get("flags", "")), []).append(row)
    lines = [
        f"{score(rows)}. The rows are from these runs:",
        "",
        *(_describe_run(*run, some) for run, some in runs.items()),
        "",
        "### Against peers",
        "",
        "![Each ratio against a peer, beside its target](benchmarks.svg)",
        "",
        _table(filter(is_against_peer, rows)),
        "",
        "### Against Emberlog itself",
        "",
        "These rows compare Emberlog with its first release, or with itself on less data or with other settings.",
        "",
        _table(filterfalse(is_against_peer, rows)),
    ]
    return "\n".join([page[: page.index(_START)] + _START, *lines, page[page.index(_END) :]])


def _table(rows: Iterable[Row]) -> str:
    return "\n".join(
        f"| {' | '.join(cells)} |" for cells in (_HEADINGS, ["---"] * len(_HEADINGS), *map(describe, rows))
    )


def _describe_run(date: str, machine: str, flags: str, rows: Sequence[Row]) -> str:
    names = ", ".join(dict.fromkeys(f"`{row['benchmark']}`" for row in rows)) + (f" with `{flags}`" if flags else "")
    steal = max(row["steal"] for row in rows)
    return f"- {names}: on {date}, on {machine}. The host kept up to {steal:.0%} of the processors' time."


def advantage(row: Row, ratio: float) -> float:
    """Above 1 is in Emberlog's favour, whichever way is better."""
    return ratio if row["better"] == "higher" else 1 / ratio


def draw(rows: Sequence[Row], file: Path) -> None:
    import matplotlib
    from matplotlib.figure import Figure
    from matplotlib.patches import Patch

    rows = [row for row in rows if "error" not in row and is_against_peer(row)]
    places, gains = range(len(rows)), [advantage(row, row["ratio"]) for row in rows]
    chart = Figure(figsize=(11, 1.2 + 0.25 * len(rows)), layout="constrained")
    axes = chart.subplots()
    axes.barh(places, [gain - 1 for gain in gains], 0.6, left=1, color=[_COLOURS[row["met"]] for row in rows])
    axes.set_yticks(places, [f"{row['name']} / {row['peer']['name']}" for row in rows])
    marks = {place: advantage(row, row["target"]) for place, row in enumerate(rows) if row["target"]}
    targets = axes.scatter(list(marks.values()), list(marks), 130, "black", marker="|", zorder=3)
    for place, gain in enumerate(gains):
        axes.annotate(f"{figure(gain)}x", (1.01, place), xycoords=("axes fraction", "data"), va="center")
    axes.axvline(1, color="grey", linewidth=0.8)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter(lambda value, _: f"{value:g}x")
    axes.set(xlabel="Times as good as the peer", ylim=(len(rows) - 0.3, -0.7))
    axes.spines[["top", "right", "left"]].set_visible(False)
    axes.tick_params(left=False)
    keys = [*(Patch(color=colour) for colour in _COLOURS.values()), targets]
    chart.legend(keys, ["met", "missed", "no target", "target"], loc="outside upper right", ncols=4, frameon=False)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "emberlog"}):
        chart.savefig(file, metadata={"Date": None})


def main() -> None:
    measured = read_rows(RESULTS)
    for benchmark in dict.fromkeys(row["benchmark"] for row in measured):
        replace_rows(RECORDED, benchmark, [row for row in measured if row["benchmark"] == benchmark], {})
    rows = read_rows(RECORDED)
    draw(rows, PAGE.with_suffix(".svg"))
    PAGE.write_text(fill(PAGE.read_text(), rows))


if __name__ == "__main__":
    main()
