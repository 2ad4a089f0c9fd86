"""Stock Flower FedAvg in simulation, with clients that send the model straight back."""

import re
import time as clock

import tomli_w

from flower_dasa.flower.sandbox import Sandbox

ROUNDS = 60
APP = f"""
import time
import numpy as np
from flwr.app import ArrayRecord, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import ServerApp
from flwr.serverapp.strategy import FedAvg

client = ClientApp()
server = ServerApp()

@client.train()
def train(message, context):
    content = {{"arrays": message.content["arrays"], "metrics": MetricRecord({{"num-examples": 1}})}}
    return Message(RecordDict(content), reply_to=message)

@server.main()
def main(grid, context):
    ends = []
    strategy = FedAvg(fraction_evaluate=0.0, min_train_nodes=8, min_available_nodes=8)
    arrays = ArrayRecord([np.zeros(8066, np.float32)])
    strategy.start(grid, arrays, {ROUNDS} + 5, evaluate_fn=lambda *_: ends.append(time.time()))
    print("timed", (ends[-1] - ends[5]) / {ROUNDS}, ends[1])
"""


def time() -> tuple[float, float]:
    """Seconds a round of 8 nodes, and of set-up."""
    began = clock.time()
    with Sandbox() as sandbox:
        (app := sandbox.home / "fedavg").mkdir()
        (app / "stock.py").write_text(APP)
        components = {"serverapp": "stock:server", "clientapp": "stock:client"}
        project = {"name": "stock", "version": "1.0.0", "description": "", "license": "Apache-2.0"}
        tool = {"flwr": {"app": {"publisher": "flower-dasa", "components": components}}}
        (app / "pyproject.toml").write_text(tomli_w.dumps({"project": project, "tool": tool}))
        sandbox.superlink("--simulation")
        federation = "num-supernodes=8 client-resources-num-cpus=1"
        run = sandbox.start("run", "flwr", "run", str(app), "--stream", "--federation-config", federation)
        while not (timed := re.search(r"timed (\S+) (\S+)\n", run.log.read_text())):
            if not run.running or clock.time() > began + 600:
                raise SystemExit(run.tail())
            clock.sleep(0.2)
    return float(timed[1]), float(timed[2]) - began
