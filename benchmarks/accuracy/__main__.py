"""Trains a run file of this folder under several seeds, and prints what the exported models score.

A file of the same name in polish/ holds the changes for a second run, from the first one's model.

python -m benchmarks.accuracy mnist DATA [--validate] [--seeds 0 1 2] [--set KEY=VALUE]...
"""

import argparse
import tempfile
from pathlib import Path
from statistics import mean

import flower_dasa
from flower_dasa import config
from flower_dasa.config.loading import assignment, read_toml

HERE = Path(__file__).parent
HELD_OUT = 1 / 6
ROW = "{:>4} {:8,.0f} {:21.2%} {:12.2%} {:11.2%} {:7.4f} {:9.2%}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("run", choices=sorted(path.stem for path in HERE.glob("*.toml")))
    parser.add_argument("data", type=Path, help="the folder that holds MNIST/raw, or a9a and a9a.t")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument(
        "--polish", action="append", default=[], metavar="KEY=VALUE", help="--set, for the polish"
    )
    parser.add_argument(
        "--validate", action="store_true", help="score on a sixth of the training rows, held out"
    )
    options = parser.parse_args()
    keys = {"folder": options.data.resolve()}
    if options.validate:
        keys |= {"data.holdout": HELD_OUT, "data.test": None}
    settings = config.override(
        config.load(HERE / f"{options.run}.toml"), keys | dict(map(assignment, options.set))
    )
    second = HERE / "polish" / f"{options.run}.toml"
    polish = read_toml(second) | dict(map(assignment, options.polish)) if second.exists() else None

    print("seed  samples  accuracy of the mean  thresholded  at the end    loss  non-zero")
    rows = []
    for seed in options.seeds:
        with tempfile.TemporaryDirectory() as out:
            runs = [flower_dasa.train(settings=settings, seed=seed, out=out).summary]
            if polish:
                again = config.override(settings, polish | {"model.weights": f"{out}/model.pt"})
                runs.append(flower_dasa.train(settings=again, seed=seed).summary)
        first, last, spent = runs[0], runs[-1], sum(run["gradient_evaluations"] for run in runs)
        accuracies = (run["test_accuracy"] for run in (first["before_export"], first, last))
        rows.append((spent, *accuracies, last["test_loss"], last["density"]))
        print(ROW.format(seed, *rows[-1]), flush=True)
    print(ROW.format("mean", *map(mean, zip(*rows, strict=True))))


if __name__ == "__main__":
    main()
