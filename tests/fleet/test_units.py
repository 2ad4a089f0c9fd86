import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from flower_dasa import errors
from flower_dasa.cli import fleet
from flower_dasa.fleet.units import quote
from flower_dasa.flower.releases import flower_is_at_least
from tests.fleet.fleets import devices, generate, setting

DEPLOY = Path(__file__).parents[2] / "deploy"


@given(st.text(st.sampled_from("a /%$\"'\\;#ü`"), min_size=1))
def test_a_quoted_word_stays_one_word_with_no_specifier(word):
    (read,) = shlex.split(quote(word))
    assert "%" not in read.replace("%%", "")
    assert read.replace("%%", "%") == word


def test_a_node_restarts_unless_that_is_no_use(tmp_path):
    bundle = generate(tmp_path, devices("a", "b")) / "b"
    assert setting(bundle, "Restart") == ["on-failure"]
    final = [*setting(bundle, "RestartPreventExitStatus")[0].split(), *setting(bundle, "SuccessExitStatus")]
    for error in (errors.InputError, errors.DivergedError, errors.StoppedError):
        assert str(error.exit_status) in final
    for error in (errors.NeighbourError, errors.SplitError):
        assert str(error.exit_status) not in final
    assert "--agent 1" in setting(bundle, "ExecStart")[0]
    assert setting(bundle, "ExecStart")[0].endswith(" --resume")
    assert (setting(bundle, "User"), setting(bundle, "PrivateTmp")) == (["flower-dasa"], ["yes"])


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd")
@pytest.mark.parametrize("mode", [{}, {"superlink": {"address": "[fd00::1]"}}], ids=["serverless", "flower"])
def test_systemd_accepts_the_units_and_reads_odd_paths_as_text(tmp_path, mode):
    venv, data = tmp_path / "my %h $HOME venv", '/srv/"it\'s" %n $x;\\y.csv'
    venv.symlink_to(sys.prefix)
    out = generate(tmp_path, devices("a", "b", data=data), venv=str(venv), **mode)
    for unit in [*out.glob("a/*.service"), *out.glob("superlink/*.service")]:
        command = ["systemd-analyze", "verify", "--man=no", unit]
        done = subprocess.run(command, capture_output=True, text=True, timeout=60)
        assert (done.returncode, unit.stem in done.stderr) == (0, False), done.stderr
    command[-1] = out / "a/flower-dasa.service"
    dump = subprocess.run(
        command, env=os.environ | {"SYSTEMD_LOG_LEVEL": "debug"}, capture_output=True, text=True
    )
    assert f"RequiresMountsFor: {data} " in dump.stdout


@pytest.mark.skipif(not flower_is_at_least(37), reason="the images hold the current Flower")
def test_the_compose_file_runs_the_units_own_commands(tmp_path):
    fleet.command(DEPLOY / "example/fleet.toml", tmp_path)
    services = yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"]
    for name in ("superlink", "node-0", "node-1", "node-2"):
        (command,) = setting(tmp_path / name, "ExecStart")
        assert command.removeprefix("/opt/flower-dasa/bin/").split() == services[name]["command"].split()
        assert services[name]["volumes"][1]["volume"] == {"subpath": f"bundles/{name}"}


def test_the_operators_bundle_is_not_activated(tmp_path):
    command = [DEPLOY / "activate.sh", generate(tmp_path, devices("a", "b")) / "operator"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (done.returncode, "not the bundle of a device" in done.stderr) == (2, True)
