"""What `flower-dasa compare` and `flower-dasa report` do, for Python callers. A report needs no torch."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from flower_dasa import config, files
from flower_dasa.config import Settings
from flower_dasa.errors import InputError
from flower_dasa.runtime import output
from flower_dasa.runtime.events import Watcher, ignore
from flower_dasa.study import grid, results, tables
from flower_dasa.study.results import Comparison, Run
from flower_dasa.tasks.given import Given, settings_for

if TYPE_CHECKING:
    from torch import Tensor, nn

    from flower_dasa.study.running import Runner

TABLE, EACH_RUN, CURVES, PAGE = "table.csv", "runs.csv", "curves-{}.png", "report.html"


def compare(
    settings: Settings | Mapping[str, Any] | Path | str | None = None,
    *,
    out: Path | str,
    methods: Sequence[str] = (),
    cases: Mapping[str, Mapping[str, Any]] | None = None,
    vary: Mapping[str, Sequence[Any]] | None = None,
    seeds: int = 3,
    model: nn.Module | Callable[..., nn.Module] | None = None,
    data: Any = None,
    loss: Callable[[Tensor, Tensor], Tensor] | None = None,
    test: Any = None,
    engine: str = "local",
    plots: bool = True,
    overwrite: bool = False,
    watch: Watcher = ignore,
) -> Comparison:
    """Trains every combination that `out` doesn't hold yet, and writes the tables and plots there.

    Args:
        settings: The run file that every run starts from, or its keys as a mapping.
        methods: Values of `algorithm.name`. Each is given only the keys of [algorithm] that it uses.
        cases: Named alternatives, each with the keys that it changes together.
        vary: The values to try for each dotted key.
        seeds: How many, counting up from the run file's `seed`.
        model, data, loss, test, engine, watch: As in `train`.
        plots: Whether to draw the curves and the report, which needs matplotlib.
        overwrite: Train again even what is done.
    """
    if plots:
        _need_matplotlib(", or leave the plots out with --no-plots")
    base = settings_for(data, settings, {})
    axes = grid.axes(methods, cases or {}, vary or {}) or grid.axes([base.algorithm.name], {}, {})
    trials = grid.expand(base, axes, seeds)

    from flower_dasa.study.running import Runner

    runner = Runner(config.expanded(out), Given(model, loss, data, test), engine, overwrite, watch)
    return conduct(runner, trials, plots)


def conduct(runner: Runner, trials: Sequence[grid.Trial], plots: bool) -> Comparison:
    """`compare`, for rows that need not form a grid."""
    out = runner.out
    runner.check(trials)
    # They show the grid that was here before.
    for name in (TABLE, EACH_RUN, CURVES.format("[0-9]*"), PAGE):
        for path in out.glob(name):
            path.unlink()
    comparison = runner.run(trials)
    files.write(out / TABLE, tables.rows_csv(comparison))
    files.write(out / EACH_RUN, tables.runs_csv(comparison))
    if plots:
        _draw(comparison)
    return comparison


def report(folder: Path | str, out: Path | str | None = None) -> Path:
    """Writes one self-contained HTML page about a run or a comparison, ended or not, and returns its path."""
    folder = config.expanded(folder)
    compared = (folder / results.INDEX).is_file()
    if not (compared or (folder / output.RESOLVED).is_file()):
        raise InputError(f"{folder} holds no run ({output.RESOLVED}) and no comparison ({results.INDEX})")
    path = config.expanded(out or folder / PAGE)
    if path.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"the report is a web page, so its name should end in .html, unlike {path}")
    _need_matplotlib()

    from flower_dasa.study import pages

    try:
        page = pages.of_comparison(Comparison.read(folder)) if compared else pages.of_run(Run.read(folder))
    except InputError:
        raise
    except (LookupError, TypeError, ValueError) as error:
        raise InputError(f"the files in {folder} are not as a run leaves them: {error!r}") from error
    files.write(path, page.encode())
    return path


def _draw(comparison: Comparison) -> None:
    from flower_dasa.study import plots

    for number, figure in enumerate(plots.of_comparison(comparison), 1):
        files.write(comparison.folder / CURVES.format(number), plots.render(figure, "png"))
    report(comparison.folder)


def _need_matplotlib(alternative: str = "") -> None:
    if not find_spec("matplotlib"):
        raise InputError(f"plots need matplotlib: pip install 'flower-dasa[plots]'{alternative}")
