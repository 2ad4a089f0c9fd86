import itertools
import re
import shlex
import ssl
import subprocess
import sys
from pathlib import Path

import networkx as nx
import pytest
import tomli

import flower_dasa
from flower_dasa import config, files, topology
from flower_dasa.cli import fleet
from flower_dasa.engines import node
from flower_dasa.errors import InputError
from flower_dasa.flower import run_config
from flower_dasa.flower.device import Device
from flower_dasa.gossip import tls
from tests.fleet.fleets import contents, devices, generate, setting
from tests.test_docs import blocks

LINK = {"superlink": {"address": "hub.invalid"}}
MODES = pytest.mark.parametrize("mode", [{}, LINK], ids=["serverless", "flower"])
MODEL = "from torch import nn\ndef build(shape, outputs):\n    return nn.Linear(shape[0], outputs)\n"


def out_of(bundle: Path) -> str:
    words = shlex.split(setting(bundle, "ExecStart")[0])
    return words[words.index("--out") + 1]


@MODES
def test_each_private_key_is_in_one_bundle_and_only_its_owner_reads_it(tmp_path, mode):
    out = generate(tmp_path, devices("a", "b", "c"), **mode)
    files = contents(out)
    secret = {name: data for name, data in files.items() if b"PRIVATE KEY" in data}
    assert len(secret) == (9 if mode else 5)
    assert [name for name in secret if "authority" in name] == ["operator/authority.key"]
    for name, key in secret.items():
        assert (out / name).stat().st_mode & 0o777 == 0o600
        assert [other for other, data in files.items() if key in data] == [name]
    for agent, name in enumerate("abc"):
        credentials = node.credentials(config.load(out / name / "run.toml"), agent)
        tls.check(credentials)
        assert tls.name_of(credentials.certificate) == f"agent-{agent}"


@MODES
def test_adding_a_device_keeps_every_key_and_certificate(tmp_path, mode):
    before = contents(generate(tmp_path, devices("a", "b", "c"), **mode))
    assert contents(generate(tmp_path, devices("a", "b", "c"), **mode)) == before
    after = contents(generate(tmp_path, devices("a", "b", "c", "d"), **mode))
    kept = [name for name in before if re.search(r"\.(key|pub)$|(own|authority|superlink)\.pem$", name)]
    assert {name: after[name] for name in kept} == {name: before[name] for name in kept}
    assert len(config.load(tmp_path / "bundles/a/run.toml").network.peers) == 4


def test_removing_a_device_renews_the_authority_but_keeps_the_keys(tmp_path, capsys):
    before = contents(generate(tmp_path, devices("a", "b", "c")))
    after = contents(generate(tmp_path, devices("a", "c")))
    assert "b, c left or moved" in capsys.readouterr().out
    assert after["c/own.key"] == before["c/own.key"]
    assert tls.name_of(after["c/own.pem"]) == "agent-1"
    assert after["a/trusted.pem"] == after["c/trusted.pem"] != before["a/trusted.pem"]


@pytest.mark.parametrize("count", [3, 4, 5, 8, 13])
def test_the_default_graph_survives_any_two_losses(tmp_path, count):
    out = generate(tmp_path, devices(*(f"pi{i}" for i in range(count))))
    (edges,) = topology.build(config.load(out / "pi0/run.toml")).period
    graph = nx.Graph(zip(edges.i.tolist(), edges.j.tolist(), strict=True))
    assert len(graph) == count
    for lost in itertools.combinations(graph, 2):
        assert nx.is_connected(graph.subgraph(set(graph) - set(lost)))


def test_a_stated_graph_is_kept(tmp_path):
    out = generate(tmp_path, devices("a", "b", "c"), {"network": {"topology": "star"}})
    assert config.load(out / "a/run.toml").network.topology == "star"


def test_devices_get_the_model_and_their_paths_and_the_operator_rehearses(tmp_path):
    (tmp_path / "fleet_model.py").write_text(MODEL)
    for agent in range(2):
        rows = "".join(f"{x % 7},{'hot' if x % 7 > 3 else 'cold'}\n" for x in range(40))
        (tmp_path / f"log-{agent}.csv").write_text(f"x,state\n{rows}")
    run = {"data": {"train": "log-{agent}.csv", "target": "state"}, "model": {"name": "fleet_model:build"}}
    path = '/srv/"my" $log %h\\.csv'
    out = generate(tmp_path, devices("a", "b", data=path), run | {"iterations": 30})
    own = config.load(out / "b/run.toml")
    assert (own.data.train, own.data.partition, own.home) == (path, "none", out / "b")
    assert (out / "b/fleet_model.py").read_text() == MODEL
    assert not list(out.rglob("*.csv"))
    summary = flower_dasa.train(settings=out / "operator/run.toml").summary
    assert (summary["agents"], summary["topology"], summary["status"]) == (2, "robust", "finished")


def test_only_another_run_gets_another_output_folder(tmp_path):
    def folder(run: dict, code: str = "", members: str = "ab", **keys: object) -> str:
        (tmp_path / "extra.py").write_text(code)
        return out_of(generate(tmp_path, devices(*members), run, include=["extra.py"], **keys) / "a")

    first = folder({})
    assert folder({"network": {"timeout": 5.0}}) == first
    others = [
        folder({"seed": 1}),
        folder({}, code="x = 1"),
        folder({}, members="abc"),
        folder({}, label="may"),
    ]
    assert len({first, *others}) == 5


def test_a_change_to_one_device_is_a_new_run_for_all(tmp_path):
    first, second = devices("a", "b")
    before = out_of(generate(tmp_path, [first, second]) / "a")
    out = generate(tmp_path, [first, second | {"batch-size": 4}])
    assert out_of(out / "a") == out_of(out / "b") != before


@pytest.mark.parametrize(
    ("module", "code"),
    [
        ("logs", ["logs.py"]),
        ("logs.read", ["logs/read.py"]),
        ("kit.read", ["kit/__init__.py", "kit/read.py"]),
    ],
)
def test_only_what_python_would_import_is_copied(tmp_path, module, code):
    for name in [*code, "logs/private.csv"]:
        files.write(tmp_path / name, b"")
    out = generate(tmp_path, devices("a", "b"), {"data": {"train": f"{module}:load"}})
    assert sorted(name for name in contents(out / "a") if name.endswith((".py", ".csv"))) == code


def test_stale_files_are_removed_but_not_keys_or_what_others_wrote(tmp_path):
    files.write(tmp_path / "extra/old.py", b"")
    out = generate(tmp_path, devices("a", "b", "c"), include=["extra"], **LINK)
    others = ["operator/runs/1/model.pt", "operator/app/runs/1/model.pt", "operator/apps/x.fab", "a/notes"]
    for name in others:
        files.write(out / name, b"")
    after = contents(generate(tmp_path, devices("a", "b"), **LINK))
    assert not list(out.rglob("extra"))
    assert sorted(contents(out / "operator/nodes")) == ["a.pub", "b.pub"]
    assert sorted(contents(out / "c")) == ["own.key", "own.pem", "supernode.key"]
    assert after.keys() >= set(others)


@pytest.mark.parametrize(("given", "root"), [({}, "~/data"), ({"root": "/srv/sets"}, "/srv/sets")])
def test_a_device_downloads_to_where_its_service_can_write(tmp_path, given, root):
    out = generate(tmp_path, devices("a", "b"), {"data": {"train": "mnist", "download": True, **given}})
    assert config.load(out / "a/run.toml").data.root == root
    assert "HOME=/var/lib/flower-dasa" in setting(out / "a", "Environment")


def test_flower_reads_the_node_config_and_the_app(tmp_path):
    (tmp_path / "graph.txt").write_text("0 1\n")
    members = devices("a", "b", data='/srv/a "b"=c.csv', **{"batch-size": 4})
    out = generate(tmp_path, members, {"network": {"topology": "graph.txt"}}, **LINK)
    app = out / "operator/app"
    defaults = tomli.loads((app / "pyproject.toml").read_text())["tool"]["flwr"]["app"]["config"]
    shared, options = run_config.read(config.loading.flatten(defaults), app / "run.toml")
    assert options.resume
    assert shared.network.topology == "/etc/flower-dasa/graph.txt"
    own = (out / "b/node.toml").read_text().replace("/etc/flower-dasa", str(out / "b"))
    device = Device(tomli.loads(own))
    assert (device.agent, device.peer([]).address) == (1, "b.invalid:7000")
    assert device.peer([]).certificate.encode() in (out / "operator/trusted.pem").read_bytes()
    assert (device.settings(shared).data.train, device.settings(shared).batch_size) == (members[1]["data"], 4)


@pytest.mark.parametrize("host", ["hub.invalid", "10.1.2.3", "[fd00::1]"])
def test_openssl_accepts_the_superlink_under_its_own_names_alone(tmp_path, host):
    generate(tmp_path, devices("a", "b"), superlink={"address": "earlier.invalid"})
    out = generate(tmp_path, devices("a", "b"), superlink={"address": host})
    serving = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    serving.load_cert_chain(out / "superlink/own.pem", out / "superlink/own.key")
    calling = ssl.create_default_context(cafile=out / "a/superlink.pem")
    calling.verify_flags |= ssl.VERIFY_X509_STRICT

    def shake(name: str) -> None:
        there, back = ssl.MemoryBIO(), ssl.MemoryBIO()
        client = calling.wrap_bio(back, there, server_hostname=name)
        for end in (client, serving.wrap_bio(there, back, server_side=True)):
            with pytest.raises(ssl.SSLWantReadError):
                end.do_handshake()
        client.do_handshake()

    shake(host.strip("[]"))
    shake("127.0.0.1")
    with pytest.raises(ssl.SSLCertVerificationError):
        shake("earlier.invalid")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"name": "../x"}, r"devices\[1\].name: should be up to 63 letters"),
        ({"name": "b\nExecStart=x"}, "should be up to 63 letters"),
        ({"name": "A"}, "name 'a' is given twice"),
        ({"name": "Operator"}, "another bundle's name"),
        ({"address": "A.invalid:7000"}, "address 'a.invalid:7000' is given twice"),
        ({"address": "$(x):7000"}, "neither a host name nor an IP address"),
        ({"address": "pi..local"}, "a part of its host name is empty"),
        ({"address": "b:80"}, "port should be from 1024"),
        ({"address": "fd00::1"}, "brackets"),
        ({"address": "203.0.113.9"}, "superlink.allow"),
        ({"data": "log.csv"}, "absolute path"),
        ({"data": "/a\nUser=root"}, "absolute path"),
        ({"data": "/log.csv"}, "a has no `data`"),
        ({"device": "tpu"}, "b: device"),
        ({"adress": "b"}, r"devices\[1\].adress: unknown key"),
    ],
)
def test_a_bad_device_is_named(tmp_path, change, message):
    first, second = devices("a", "b")
    with pytest.raises(InputError, match=message):
        generate(tmp_path, [first, second | change], **LINK)
    assert not (tmp_path / "bundles").exists()


@pytest.mark.parametrize(
    ("run", "keys", "message"),
    [
        ({"data": {"train": "all.csv"}}, {}, "data is never copied"),
        ({"algorithm": {"name": "prox-dassa"}}, {}, "Did you mean"),
        ({"network": {"edges": [[0, 1]]}}, {}, "not connected"),
        ({"model": {"weights": "absent.pt"}}, {}, "cannot put 'absent.pt' in the bundles"),
        ({}, {"superlink": {"address": "hub", "allow": ["fc00::%x\nDescription=y\n#/7"]}}, "be a network"),
        ({}, {"user": "root"}, "other than root"),
        ({}, {"include": ["../outside"]}, "or below it"),
        ({}, {"include": ["run.toml"]}, "rename it"),
        ({}, {"include": ["."]}, "other devices' keys"),
    ],
)
def test_a_bad_fleet_leaves_the_bundles_as_they_were(tmp_path, run, keys, message):
    before = contents(generate(tmp_path, devices("a", "b", "c")))
    with pytest.raises(InputError, match=message):
        generate(tmp_path, devices("a", "b", "c"), run, **keys)
    assert contents(tmp_path / "bundles") == before


def test_other_files_and_damaged_keys_are_not_written_over(tmp_path):
    out = generate(tmp_path, devices("a", "b"))
    with pytest.raises(InputError, match="something other than bundles"):
        fleet.command(tmp_path / "fleet.toml", tmp_path)
    (out / "a/own.key").write_text("half")
    with pytest.raises(InputError, match=r"a/own\.key is damaged"):
        fleet.command(tmp_path / "fleet.toml")


def test_the_manuals_fleet_is_written_in_both_modes_and_rehearses(tmp_path):
    root = Path(__file__).parents[2]
    run, members, link = blocks("docs/deploying.md", "toml")
    subprocess.run([sys.executable, root / "clients/sensors/make_logs.py", tmp_path], check=True, timeout=60)
    (tmp_path / "run.toml").write_text(run)
    for text in (members, members + link):
        (tmp_path / "fleet.toml").write_text(text)
        fleet.command(tmp_path / "fleet.toml")
    assert (tmp_path / "bundles/superlink").is_dir()
    outcome = flower_dasa.train(settings=tmp_path / "bundles/operator/run.toml", iterations=200)
    assert outcome.summary["agents"] == 3
