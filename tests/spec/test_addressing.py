"""Indices that speak of bodies, and shifts that a simulator may lack."""

import numpy as np
import pytest
from support import shift, workshop, world

from simshift import NoEffectWarning, Randomizer, ShiftError, ShiftWarning
from simshift.adapters import get_adapter
from simshift.spec.addressing import Owners, match_entities


@pytest.mark.parametrize(
    ("param", "index", "names"),
    [
        ("geom_friction", "body:upper", ("upper_bar", "upper_weight")),
        ("geom_friction", "tree:upper", ("upper_bar", "upper_weight", "lower_bar")),
        ("geom_friction", ["!*_bar", "tree:upper"], ("upper_weight",)),
        ("geom_friction", "body:world", ("floor",)),
        ("geom_friction", ["body:r*", "!body:marker"], ("rail_ball", "rock_mesh", "rock_ball")),
        ("actuator_gear", "tree:upper", ("shoulder", "elbow_servo")),
        ("actuator_gear", "!tree:upper", ("drive", "lift", "spin")),
        ("tendon_damping", "body:rail", ("belt",)),
        ("joint_stiffness", "!is:free", ("shoulder", "elbow", "left", "up", "axle", "socket")),
    ],
)
def test_what_an_index_picks(param, index, names):
    assert get_adapter(workshop()).select(param, index).names == names


def test_a_real_name_wins():
    names, owners = ["body:a", "!b", "b"], Owners([0, 0, 0], ["a"], [-1])
    assert [match_entities(index, names, "geom", owners).positions for index in ("body:a", "!b")] == [[0], [1]]


def test_the_world_need_not_be_a_body():
    assert match_entities("!body:world", ["ground", "foot"], "geom", Owners([-1, 0], ["leg"], [-1])).positions == [1]


@pytest.mark.parametrize(
    ("index", "message"),
    [("tree:uper", "Did you mean 'upper'"), ("body:marker", "no geom in"), (["cube", "!cube"], "no geom is left")],
)
def test_an_index_without_entities(index, message):
    with pytest.raises(ShiftError, match=message):
        Randomizer(workshop(), [shift("scale", "geom_friction", index=index)])


def lacking(**optional):
    return [
        shift("uniform", "geom_restitution", **optional),
        shift("scale", "gravity", factor=2),
        shift("uniform", "body_mass", index="tail", **optional),
        shift("uniform", "actuator_kp", index="drive", **optional),
    ]


def test_all_that_is_lacking_is_listed_at_once():
    with pytest.raises(ShiftError, match=r"(?s)3 shifts.*geom_restitution.*'tail'.*not a servo.*unsupported=\"skip\""):
        Randomizer(workshop(), lacking())


def test_optional_shifts_are_left_out_with_a_warning_each():
    model = workshop()
    with pytest.warns(NoEffectWarning, match="left out") as caught:
        randomizer = Randomizer(model, lacking(optional=True))
    randomizer.resample()
    assert (len(caught), list(randomizer.values), model.opt.gravity[2]) == (3, ["gravity"], -19.62)


def test_an_optional_shift_keeps_the_items_that_exist():
    model, nominal = workshop(), workshop().body_mass
    with pytest.warns(ShiftWarning, match="without 'tail'"):
        Randomizer(model, [shift("scale", "body_mass", index=["tail", "cube"], factor=2, optional=True)]).resample()
    assert np.flatnonzero(model.body_mass != nominal).tolist() == [model.body("cube").id]


def test_a_missing_item_does_not_widen_an_optional_shift_to_everything():
    with pytest.warns(NoEffectWarning, match="left out"):
        assert not Randomizer(workshop(), [shift("scale", "body_mass", index=["tail", "!cube"], optional=True)]).values


def test_a_misspelt_parameter_is_never_optional():
    with pytest.raises(ShiftError, match="Did you mean 'body_mass'"):
        Randomizer(world(""), [shift("scale", "body_mas", optional=True)])
