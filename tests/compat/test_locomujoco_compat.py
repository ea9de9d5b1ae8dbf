"""LocoMuJoCo's functions and its handler, on real `dm_control.mjcf` handles."""

import multiprocessing
import queue
import threading
import time

import mujoco
import numpy as np
import pytest
from locomujoco_support import EVERYTHING, STRIDER, assert_same_physics, is_valid, strider, write  # noqa: F401
from oracle import rollout
from support import arrays, differing

from simshift import NoEffectWarning, Randomizer, ShiftError, load_shifts
from simshift.compat import locomujoco as loco

# ruff: noqa: F811
mjcf = pytest.importorskip("dm_control.mjcf", reason="needs the extra 'locomujoco'")
MASS = "Inertial: {trunk: {mass: {uniform_range_delta: 0.5}}}"


@pytest.fixture
def handle():
    return mjcf.from_path(str(STRIDER))


def compiled(handle):
    return mujoco.MjModel.from_xml_string(handle.to_xml_string(), handle.get_assets())


def masses(handler, count, model_id=0):
    return [handler.get_randomized_model(model_id).body_mass[1] for _ in range(count)]


def workers():
    return [thread for thread in threading.enumerate() if thread.name.startswith("simshift-locomujoco")]


def test_an_edited_handle_compiles_to_the_model_that_is_drawn_in_place(handle, write):
    path, in_place = write(EVERYTHING), compiled(handle)
    Randomizer(in_place, load_shifts(path), seed=3).resample()
    with loco.DomainRandomizationHandler([handle], path, seed=3) as handler:
        supplied = handler.get_randomized_model(0)
    loco.apply_domain_randomization(handle, path, seed=1)
    recompiled = loco.build_MjModel_from_xml_handle(handle, path, seed=3)
    for model in (in_place, supplied):
        assert_same_physics(model, recompiled)
        np.testing.assert_allclose(rollout(model, 50), rollout(recompiled, 50), atol=1e-5)
    assert np.abs(rollout(recompiled, 50) - rollout(strider(), 50)).max() > 1e-3
    assert handle.find("body", "thigh").inertial.diaginertia is None


def test_repeated_edits_of_a_handle_do_not_drift_and_follow_the_users_own(handle, write):
    path, inertial = write(MASS), handle.find("body", "trunk").inertial
    drawn = [loco.apply_domain_randomization(handle, path).find("body", "trunk").inertial.mass for _ in range(15)]
    drawn += [loco.set_inertial_conf({"mass": {"uniform_range_delta": 0.5}}, inertial).mass for _ in range(15)]
    assert 1.5 <= min(drawn) <= max(drawn) <= 2.5
    assert len(set(drawn)) == 30
    inertial.mass = 10
    loco.apply_domain_randomization(handle, path)
    assert 9.5 <= inertial.mass <= 10.5


def test_setters_start_from_inherited_values_and_leave_other_draws(handle):
    hip, heel, tibia = handle.find("joint", "hip"), handle.find("geom", "heel"), handle.find("geom", "tibia")
    assert loco.set_joint_conf({"damping": {"sigma": 0.0}}, hip) is hip
    assert hip.damping is None
    loco.set_joint_conf({"damping": {"uniform_range_delta": 0.1}}, hip)
    damping = hip.damping
    loco.set_joint_conf({"armature": {"uniform_range": (1, 1)}}, hip)
    assert loco.set_geom_conf({"friction": {"uniform_range_delta": np.array([0.1, 0, 0])}}, heel) is heel
    loco.set_geom_conf({"density": {"uniform_range": [500, 500]}}, heel)
    model = compiled(handle)
    assert 0 < abs(damping - 2) < 0.1
    assert (model.dof_damping[6], model.dof_armature[6]) == (damping, 1)
    assert 0 < abs(heel.friction[0] - 0.8) < 0.1
    assert heel.friction[1:].tolist() == [0.02, 0.01]
    assert tibia.friction is None
    assert model.body("shin").mass[0] == pytest.approx(strider().body("shin").mass[0] - 0.7 + 500 * 0.12 * 0.06 * 0.04)


def test_moments_near_the_triangle_inequality_always_compile(handle):
    inertial = handle.find("body", "trunk").inertial
    for seed in range(15):
        loco.set_inertial_conf({"fullinertia": {"uniform_range_delta": 0.01}}, inertial, seed=seed)
        assert is_valid(compiled(handle).body_inertia[1])


def test_unnamed_and_attached_elements_are_found(handle):
    arena = mjcf.RootElement()
    arena.attach(handle)
    toe = handle.find("body", "toe").geom[0]
    handle.find("joint", "base").remove()
    loco.set_geom_conf({"mass": {"uniform_range": [4, 4]}}, toe)
    assert compiled(arena).body("strider/toe").mass[0] == pytest.approx(4)


def test_an_error_or_a_warning_leaves_the_handle_as_it_was(handle, write):
    loco.apply_domain_randomization(handle, write(MASS))
    before, hip = handle.to_xml_string(), handle.find("joint", "hip")
    with pytest.raises(AssertionError, match="must be at least 0"):
        loco.set_joint_conf({"armature": {"sigma": 1}, "damping": {"uniform_range_delta": 3}}, hip)
    with pytest.raises(ValueError, match="unknown property 'range'"):
        loco.set_joint_conf({"range": {"sigma": 1}}, hip)
    with pytest.raises(ShiftError, match="expected a <geom> of dm_control.mjcf, got a <joint>"):
        loco.set_geom_conf({}, hip)
    with pytest.raises(ShiftError, match="<freejoint> 'base' has no damping"):
        loco.apply_domain_randomization(
            handle, write("Joints: {hip: {damping: {sigma: 1}}, base: {damping: {sigma: 1}}}")
        )
    with pytest.warns(NoEffectWarning, match="<inertial>"):
        loco.set_geom_conf({"mass": {"sigma": 1}}, handle.find("geom", "shell"))
    assert handle.to_xml_string() == before


def test_no_path_and_an_empty_file_change_nothing(handle, write):
    before = handle.to_xml_string()
    for path in (None, write("# nothing yet")):
        assert loco.apply_domain_randomization(handle, path).to_xml_string() == before
        with loco.DomainRandomizationHandler([handle], path) as handler:
            assert not differing(handler.get_randomized_model(0), arrays(compiled(handle)))


def test_the_checks(handle):
    hip, inertial = handle.find("joint", "hip"), handle.find("body", "trunk").inertial
    assert loco.check_uniform_range_conf(hip, {"uniform_range": [1, 1]}) == (1, 1)
    assert loco.check_uniform_range_conf(hip, {"uniform_range": [-1, 1]}, False) == (-1, 1)
    assert loco.check_uniform_range_delta_conf(hip, {"uniform_range_delta": 1}) == 1
    assert loco.check_lows_singular_values(np.array([1, 2, 3]), 1, inertial, np.array([2, 3, 4])) is None
    for ends in ([-1, 1], [2, 1], [1, 2, 3]):
        with pytest.raises(AssertionError, match="joint 'hip': uniform_range"):
            loco.check_uniform_range_conf(hip, {"uniform_range": ends})
    with pytest.raises(AssertionError, match="joint 'hip'.*one number"):
        loco.check_uniform_range_delta_conf(hip, {"uniform_range_delta": [1, 2]})
    with pytest.raises(AssertionError, match="inertial 'trunk'.*above 0"):
        loco.check_lows_singular_values(np.array([0, 1, 2]), 2, inertial, np.array([2, 3, 4]))


def test_draws_are_seeded_independent_and_the_same_with_workers(handle, write):
    path, before, state = write(MASS), handle.to_xml_string(), np.random.get_state()[1].copy()  # noqa: NPY002

    def sequence(*options, seed=0):
        with loco.DomainRandomizationHandler([handle, handle], path, *options, seed=seed) as handler:
            first = masses(handler, 50)
            handler.parallel = not handler.parallel
            return first + masses(handler, 50, 1) + masses(handler, 50)

    expected = sequence(False)
    assert len(set(expected)) == 150
    assert 1.5 <= min(expected) < 1.6 < 2.4 < max(expected) <= 2.5
    assert sequence(True, 1) == sequence(True, 4) == expected
    assert len({*expected, *sequence(seed=1), *sequence(seed=None), *sequence(seed=None)}) == 600
    assert handle.to_xml_string() == before
    assert np.array_equal(np.random.get_state()[1], state)  # noqa: NPY002


def test_models_are_prepared_ahead_from_one_reading_and_close_ends_the_workers(handle, write, monkeypatch):
    made, resample = [], Randomizer.resample
    monkeypatch.setattr(Randomizer, "resample", lambda self, **keys: made.append(resample(self, **keys)))
    path = write(MASS)
    handler = loco.DomainRandomizationHandler([handle], path, N_worker_per_xml=3)
    path.unlink()
    deadline = time.monotonic() + 30
    while len(made) < 3 and time.monotonic() < deadline:
        time.sleep(0.01)
    assert len(made) == 3
    models = [handler.get_randomized_model(0) for _ in range(5)]
    assert len({model.body_mass[1] for model in models}) == 5
    assert workers()
    handler.close()
    assert not workers()
    with pytest.raises(ShiftError, match="closed"):
        handler.get_randomized_model(0)


def test_a_workers_error_reaches_the_caller(handle, write, monkeypatch):
    def fail(self, **keys):
        raise MemoryError(threading.current_thread().name)

    monkeypatch.setattr(Randomizer, "resample", fail)
    with (
        loco.DomainRandomizationHandler([handle], write(MASS)) as handler,
        pytest.raises(MemoryError, match="simshift"),
    ):
        handler.get_randomized_model(0)


@pytest.mark.filterwarnings("ignore:.*fork.*")
def test_forked_processes_neither_hang_nor_repeat_each_other(handle, write):
    context = multiprocessing.get_context("fork")
    results = context.Queue()
    with loco.DomainRandomizationHandler([handle], write(MASS)) as handler:
        children = [context.Process(target=lambda: results.put(masses(handler, 6)), daemon=True) for _ in range(2)]
        for child in children:
            child.start()
        assert len({*results.get(timeout=30), *results.get(timeout=30), *masses(handler, 6)}) == 18
    for child in children:
        child.join(30)


def test_bad_arguments_start_nothing(handle, write):
    for arguments, message in [
        (([handle], None, True, 0), "N_worker_per_xml"),
        (([handle, "robot.xml"], None), r"xml_handles\[1\]: expected a handle"),
        ((handle, None), r"write \[handle\]"),
        (([handle], {"Joints": {}}), "path of a configuration file"),
        (([handle], write(MASS.replace("0.5", "5"))), "line 1.*above 0"),
    ]:
        with pytest.raises(ShiftError, match=message):
            loco.DomainRandomizationHandler(*arguments)
    assert not workers()
    with pytest.raises(ShiftError, match="model_id must be below 1"):
        loco.DomainRandomizationHandler([handle], None, False).get_randomized_model(1)


def test_the_handler_moves_the_centre_of_a_simple_body(write):
    geoms = '<geom size="0.1" pos="0.2 0 0"/><geom size="0.1" pos="-0.2 0 0"/>'
    handle = mjcf.from_xml_string(f"<mujoco><worldbody><body><freejoint/>{geoms}</body></worldbody></mujoco>")
    path = write("Default: {Geoms: {mass: {uniform_range: [1, 5]}}}")
    model = loco.DomainRandomizationHandler([handle], path, False, seed=0).get_randomized_model(0)
    assert model.body_ipos[1, 0] != 0
    assert_same_physics(model, loco.build_MjModel_from_xml_handle(handle, path, seed=0))


def test_the_job_serves_its_queue_and_hands_over_errors(handle, write):
    def served(*messages):
        requests = queue.Queue()
        for message in messages:
            requests.put(message)
        loco.build_MjModel_from_xml_handle_job(handle, write(MASS), sent, requests)

    sent = queue.Queue()
    served("get", "get", "kill", "get")
    assert sent.get_nowait().body_mass[1] != sent.get_nowait().body_mass[1]
    assert sent.empty()
    with pytest.raises(ValueError, match="unknown message 'stop'") as caught:
        served("stop")
    assert sent.get_nowait() is caught.value
