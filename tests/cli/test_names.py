"""A command and its Python function have the same names, and whatever takes shifts also takes their file."""

import inspect

import gymnasium
import pytest
import typer

import simshift
from simshift.cli.app import app
from simshift.formats.shift_writer import to_yaml

COMMANDS = typer.main.get_command(app).commands
# docs/commands.md lists these.
WITHOUT_FUNCTION = {"init", "params", "convert", "schema"}
OTHER_NAMES = {"sweep", "product", "actor", "skip_unsupported", "json"}
STUDY_OPTIONS = {"metric", "overwrite", "num_threads", "ray", "progress"}


@pytest.mark.parametrize("command", sorted(set(COMMANDS) - WITHOUT_FUNCTION))
def test_each_flag_is_an_argument_of_the_function(command):
    arguments = set(inspect.signature(getattr(simshift, command.replace("-", "_"))).parameters)
    arguments |= STUDY_OPTIONS if "options" in arguments else set()
    for flag in COMMANDS[command].params:
        assert {name.lstrip("-").replace("-", "_") for name in flag.opts} & (arguments | OTHER_NAMES), flag.opts


def test_a_randomizer_takes_a_path(tmp_path):
    shifts = [simshift.ShiftSpec("dynamics", "uniform", {"param": "gravity"})]
    (path := tmp_path / "shifts.yaml").write_text(to_yaml(shifts))
    gravities = []
    for given in (shifts, path, str(path)):
        model = gymnasium.make("Hopper-v5").unwrapped.model
        simshift.Randomizer(model, given, seed=0).resample()
        gravities.append(model.opt.gravity[2])
    assert gravities == [gravities[0]] * 3 != [-9.81] * 3
