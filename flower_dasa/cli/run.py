"""`flower-dasa run` and `flower-dasa node`."""

import time
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from flower_dasa import config, engines
from flower_dasa.cli.display import Display, show_summary
from flower_dasa.cli.options import Out, Overrides, Overwrite, Resume, RunFile
from flower_dasa.errors import InputError
from flower_dasa.runtime import output
from flower_dasa.runtime.job import Job


def command(
    run_file: RunFile = None,
    overrides: Overrides = None,
    engine: Annotated[str, typer.Option(help="local, processes or flower.")] = "local",
    out: Out = None,
    resume: Resume = False,
    overwrite: Overwrite = False,
) -> None:
    """Simulate the whole network on this machine. With no run file, train on the embedded digits."""
    began, settings = time.time(), config.load(run_file, overrides or [])
    out = out or _folder(run_file.stem if run_file else "run", resume, overwrite)
    _train(engines.find(engine), Job(settings, out=out, resume=resume, began=began), overwrite)


def node_command(
    run_file: Annotated[
        Path, typer.Argument(metavar="RUN.toml", help="The run file, the same on every device.")
    ],
    agent: Annotated[int, typer.Option(help="This device's place in network.peers, from 0.")],
    overrides: Overrides = None,
    out: Out = None,
    resume: Resume = False,
    overwrite: Overwrite = False,
) -> None:
    """Be one device of a fleet, with no server."""
    from flower_dasa.engines import node

    settings = config.load(run_file, overrides or [])
    out = out or _folder(f"{run_file.stem}-agent-{agent}", resume, overwrite)
    _train(
        lambda job, watch, stop: node.run(job, agent, watch, stop),
        Job(settings, out=out, resume=resume),
        overwrite,
    )


def _train(engine: engines.Engine, job: Job, overwrite: bool) -> None:
    assert job.out
    output.prepare(job.out, job.resume, overwrite)
    try:
        with engines.stop_on_signal() as stop, Display() as display:
            outcome = engine(job, display, stop)
    except InputError:
        with suppress(OSError):
            job.out.rmdir()  # only if it is empty
        raise
    show_summary(outcome.summary, job.out)


def _folder(name: str, resume: bool, overwrite: bool) -> Path:
    """A new one after runs/NAME, runs/NAME~2, ...; or to resume, the last of those that holds a run."""
    if overwrite:
        raise InputError("--overwrite needs --out, to say which folder")

    def numbered(number: int) -> Path:
        return Path("runs", name if number == 1 else f"{name}~{number}")

    suffixes = (path.name.removeprefix(f"{name}~") for path in Path("runs").glob("*~*"))
    last = max((int(suffix) for suffix in suffixes if suffix.isdecimal()), default=1)
    for number in range(last, 0, -1) if resume else ():
        if output.results(numbered(number)):
            return numbered(number)
    while True:
        try:
            numbered(last).mkdir(parents=True)  # which only one of two runs that start together can do
            return numbered(last)
        except FileExistsError:
            last += 1
        except OSError as error:
            raise InputError(f"cannot make the output folder {numbered(last)}: {error.strerror}") from error
