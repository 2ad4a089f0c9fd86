"""From the agents' last iterates to one exported model and its summary."""

import io
import json
from pathlib import Path

import torch

from flower_dasa.errors import DivergedError, SplitError
from flower_dasa.export import details, measures, saving
from flower_dasa.export.names import INFERENCE
from flower_dasa.export.sparsify import sparsify
from flower_dasa.runtime import output
from flower_dasa.runtime.block import Block
from flower_dasa.runtime.job import Job, Outcome
from flower_dasa.runtime.record import History
from flower_dasa.runtime.reporting import Reporter, plan, survey
from flower_dasa.tally import Reduce


def starting_objective(block: Block) -> dict[str, float]:
    task = block.task
    x0 = block.regularizer.project(task.x0[None].clone())[0]
    buffers = {name: buffer[0] for name, buffer in task.buffers.items()}
    sums = measures.training_sums(task, x0, buffers, None).tally()
    return {"loss": sums["loss"], "weight": sums["weight"], "penalty": float(block.regularizer.value(x0))}


def interrupt(job: Job, block: Block, history: History, k: int) -> Outcome:
    """Ends a part of the run. Nothing is recorded, so how the run is cut into parts leaves no trace."""
    reduce = block.network.reduce_at(k)
    mean, line = survey(block, history, k, reduce)
    cut_off = _cut_off(block, reduce)
    reduce("done", dict)
    state_dict = block.task.state_dict(mean.x, mean.buffers) if job.want_model else None
    summary = {
        "status": "split" if cut_off else "unfinished",
        **plan(block),
        **line,
        "took_part": mean.agents,
    }
    return Outcome(k, False, state_dict, summary, history.metrics)


def finish(block: Block, history: History, reporter: Reporter, k: int) -> Outcome:
    task = block.task
    reporter.stage = "exporting"
    reduce = block.network.reduce_at(k)
    mean, line = survey(block, history, k, reduce)
    reporter.record(history, line)
    if (chosen := block.algorithm.output(block.state)) is not block.state.x:
        mean = measures.average(task, chosen, lambda name, contribute: reduce(f"output {name}", contribute))
    judge = block.judge(reduce)
    mean = mean._replace(x=judge.feasible(mean.x))
    sparse = block.settings.export == "sparse" and bool(block.regularizer.magnitudes(mean.x).isfinite().any())
    before = after = judge.assess("mean", mean, stationarity=not sparse)
    start = reduce("start", lambda: {name: history.start[name] for name in ("loss", "weight")})
    initial, final = start["loss"] / start["weight"] + history.start["penalty"], before.measures["objective"]
    if not final <= initial:
        raise DivergedError(f"training diverged: the objective rose from {initial:.4g} to {final:.4g}")
    if sparse:
        after = sparsify(judge, before) or judge.assess("export", mean)
    cut_off = _cut_off(block, reduce)
    summary = {
        "version": output.VERSION,
        "status": "split" if cut_off else "finished",
        **plan(block),
        "iterations": k,
        **after.measures,
        "initial_objective": initial,
        "consensus_error": line["consensus_error"],
        "peak_consensus_error": max(earlier["consensus_error"] for earlier in history.metrics),
        "gradient_evaluations": line["gradient_evaluations"],
        "bytes_sent": line["bytes_sent"],
        "seconds_per_iteration": history.seconds / max(1, history.steps),
        "setup_seconds": history.setup_seconds,
        "took_part": list(mean.agents),
        "absent": sorted(set(range(block.topology.size)) - set(mean.agents)),
        "before_export": before.measures,
        **details.describe(task, after, block.settings.data.target),
    }
    # No one leaves before everyone has every answer.
    reduce("done", dict)
    reporter.relay_notices()
    state_dict = task.state_dict(after.point.x, after.point.buffers)
    if reporter.out:
        saving.save(reporter.out, task, state_dict, block.settings, reporter.notify)
        output.write_summary(reporter.out, summary)
    if cut_off:
        raise SplitError(
            f"the graph has split: agents {cut_off} are out of reach and may have trained on. The model "
            f"saved here is that of agents {list(mean.agents)} alone; run --resume on all of them once they "
            "are connected."
        )
    contents = _contents(reporter.out) or {INFERENCE: saving.inference(task, block.settings)}
    return Outcome(k, True, state_dict, summary, history.metrics, contents)


def _cut_off(block: Block, reduce: Reduce) -> list[int]:
    """The agents that may be ending with another model; none, if this part speaks for the whole network.

    It does if it outnumbers the blocks that it has lost sight of, and each of those was its own neighbour.
    A block further away may be alive behind a dead one.
    """
    network, mesh = block.network, block.network.mesh
    alive = network.do(network.maybe_alive)
    told = reduce("reach", lambda: {"here": {mesh.me}, "near": set(mesh.links), "alive": alive})
    lost = told["alive"] - told["here"]
    if len(lost) < len(told["here"]) and lost <= told["near"]:
        return []
    return sorted(agent for other in lost for agent in mesh.blocks[other])


def _contents(out: Path | None) -> dict[str, bytes]:
    return {path.name: path.read_bytes() for path in output.results(out)} if out else {}


def finished_earlier(out: Path) -> Outcome | None:
    contents = _contents(out)
    summary = json.loads(contents.get(output.SUMMARY, b"{}"))
    if summary.get("status") != "finished" or not contents.keys() >= {output.MODEL, output.METRICS}:
        return None
    state_dict = torch.load(io.BytesIO(contents[output.MODEL]), weights_only=True)
    metrics = [json.loads(line) for line in contents[output.METRICS].splitlines()]
    return Outcome(summary["iterations"], True, state_dict, summary, metrics, contents)
