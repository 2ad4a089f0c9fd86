"""The report's page, for one run or for a comparison."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from matplotlib.figure import Figure

from flower_dasa.config.loading import read_toml
from flower_dasa.runtime import output
from flower_dasa.study import graphs, markup, plots, results, tables
from flower_dasa.study.grid import describe
from flower_dasa.study.markup import Html, bar, join, section, table, tag
from flower_dasa.study.results import Comparison, Run
from flower_dasa.study.tables import MEASURES, NOTHING, percent

MAX_LISTED = 20
FURTHER = ("gamma", "test_loss", "stationarity", "consensus_error", "seconds_per_iteration")


def of_run(run: Run) -> str:
    settings = read_toml(run.folder / output.RESOLVED)
    # The model and data go unnamed: a Python caller's objects may have taken the place of the run file's.
    words = "{algorithm[name]}: {network[agents]:,} agents train for {iterations:,} iterations."
    latest = run.metrics[-1] if run.metrics else {}
    return markup.document(
        run.folder.resolve().name,
        tag("p", words.format_map(settings)),
        *(tag("p", text, kind="warning") for text in _warnings(run, latest)),
        _tiles(latest | run.summary),
        _curves(run),
        _export(run.summary),
        section("Sparsity by layer", _layers([("non-zero", [run])])),
        _recall(run.summary),
        section("Graph", _graph(run)),
        section("Settings", _settings(run, "The resolved run file")),
    )


def of_comparison(comparison: Comparison) -> str:
    rows = [row for _, row in tables.distinct(comparison)]
    runs = [run for row in rows for run in row.runs]
    counts = ", ".join(f"{n} {status}" for status, n in Counter(run.status for run in runs).items())
    figures = (tables.in_words(comparison, keys) for keys in (tables.BRIEF, FURTHER))
    troubles = [
        tag("p", f"{describe(row.labels)}: {run.summary['message']}", kind="warning")
        for row in rows
        for run in [run for run in row.runs if run.status == "diverged"][:1]
    ]
    curves = [_image(figure, "curves by cost") for figure in plots.of_comparison(comparison)]
    begun = {describe(row.labels): run for row in rows for run in row.runs[::-1] if run.metrics}
    return markup.document(
        comparison.folder.resolve().name,
        tag("p", f"A comparison by {', '.join(comparison.axes)}. Runs: {counts}."),
        section(
            "Exported models",
            tag("p", "Mean ± standard deviation over the seeds that finished."),
            *(table(header, body, words=len(comparison.axes)) for header, *body in figures),
            *troubles,
        ),
        section(
            "Curves",
            tag(
                "p",
                "The agents' mean, before export. A band spans the seeds that did not diverge.",
            ),
            *curves,
        ),
        section("Sparsity by layer", _layers([(describe(row.labels), row.finished) for row in rows])),
        section("Graphs", *_distinct_graphs(begun)),
        section("Settings", *(_settings(run, label) for label, run in list(begun.items())[:MAX_LISTED])),
    )


def _warnings(run: Run, latest: dict[str, Any]) -> Iterator[str]:
    summary = run.summary
    if run.status == "unfinished":
        yield (
            "This run has no result: it is still going, or it stopped or failed. The figures are those of "
            f"the agents' mean at its last report, at iteration {latest.get('iteration', 0):,}."
        )
    elif run.status == "diverged":
        yield str(summary["message"])
    elif run.status == "split":
        yield f"The graph split. This model is that of agents {_some(summary['took_part'])} alone."
    if summary.get("absent"):
        yield f"Agents {_some(summary['absent'])} were absent at the end. They are orange in the graph."


def _tiles(values: dict[str, Any]) -> Html:
    keys = [key for key in tables.BRIEF if values.get(key) is not None]
    return tag(
        "div", *(tag("div", tag("b", _shown(values, k)), MEASURES[k].title) for k in keys), kind="tiles"
    )


def _curves(run: Run) -> Html:
    lines = {"": [run]}
    thins = any((report.get("density") or 1) < 0.99 for report in run.metrics)
    measures = plots.recorded(lines, (*plots.CURVES, "test_loss", "density" if thins else "train_loss"))
    if not measures:
        return section("Curves", tag("p", "Nothing has been reported yet."))
    figure, cells = plots.canvas(math.ceil(len(measures) / 3), 3)
    for cell, measure in zip(cells, measures, strict=False):
        plots.draw(cell, lines, "iteration", measure)
    for cell in cells[len(measures) :]:
        cell.remove()
    return section("Curves", tag("p", "The agents' mean model, before export."), _image(figure, "curves"))


def _export(summary: dict[str, Any]) -> Html:
    if not (before := summary.get("before_export")):
        return Html()
    keys = [key for key in MEASURES if key in {*before, "stationarity"}]
    rows = ([MEASURES[k].title, _shown(before, k), _shown(summary, k)] for k in keys)
    return section("Before and after export", table(["", "agents' mean", "exported"], rows))


def _layers(groups: Sequence[tuple[str, Sequence[Run]]]) -> Html:
    """The share of each parameter that is not zero, as a mean over each group's runs."""
    layers = {label: [run.summary.get("density_by_layer", {}) for run in runs] for label, runs in groups}
    names = list({name: None for runs in layers.values() for run in runs for name in run})
    if not names:
        return tag("p", "Weights become exact zeros when the model is exported, at the end of a run.")
    if len(groups) == 1 == len(runs := layers[groups[0][0]]):
        rows = (
            [name, f"{layer['weights']:,}", percent(layer["density"]), bar(layer["density"])]
            for name, layer in runs[0].items()
        )
        return table(["parameter", "weights", "non-zero", ""], rows)

    def mean(runs: list[dict[str, Any]], name: str) -> str:
        shares = [run[name]["density"] for run in runs if name in run]
        return percent(sum(shares) / len(shares)) if shares else NOTHING

    body = ([label, *(mean(runs, name) for name in names)] for label, runs in layers.items())
    return table(["non-zero weights", *names], body)


def _recall(summary: dict[str, Any]) -> Html:
    known = {name: share for name, share in summary.get("recall", {}).items() if share is not None}
    rows = [[name, percent(known[name]), bar(known[name])] for name in sorted(known, key=known.__getitem__)]
    title = "Recall by class" + (f": the lowest {MAX_LISTED}" if len(rows) > MAX_LISTED else "")
    return section(title, table(["class", "recall", ""], rows[:MAX_LISTED])) if rows else Html()


def _graph(run: Run, users: str = "") -> Html:
    if not (run.folder / output.GRAPH).is_file():
        return tag("p", f"This folder has no {output.GRAPH}.")
    graph = results.read_json(run.folder / output.GRAPH, output.VERSION)
    period = graph["period"]
    varying = f" over a period of {len(period)} steps" if len(period) > 1 else ""
    words = f"{graph['name']}: {graph['agents']:,} agents, ρ = {graph['rho']:.4g}{varying}. {users}"
    figure = graphs.picture(graph["agents"], period, run.summary.get("absent", []))
    return join([tag("p", words), _image(figure, "the graph and its mixing matrix")])


def _distinct_graphs(runs: dict[str, Run]) -> Iterator[Html]:
    """Of each row's first seed."""
    users: dict[str, list[str]] = {}
    for label, run in runs.items():
        users.setdefault(results.read_text(run.folder / output.GRAPH), []).append(label)
    for labels in list(users.values())[:MAX_LISTED]:
        yield _graph(runs[labels[0]], f"Used by {_some(labels, '; ')}." if len(users) > 1 else "")


def _settings(run: Run, label: str) -> Html:
    return tag("details", tag("summary", label), tag("pre", results.read_text(run.folder / output.RESOLVED)))


def _shown(values: dict[str, Any], key: str) -> str:
    return NOTHING if values.get(key) is None else MEASURES[key].show(values[key])


def _some(items: Sequence[object], separator: str = ", ") -> str:
    more = f" and {len(items) - MAX_LISTED:,} more" if len(items) > MAX_LISTED else ""
    return separator.join(map(str, items[:MAX_LISTED])) + more


def _image(figure: Figure, description: str) -> Html:
    return markup.image(plots.render(figure, "svg"), description)
