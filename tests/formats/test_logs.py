"""Logs as people have them give the result of the clean log, or a message that names the cause."""

import json
from pathlib import Path

import numpy as np
import pytest
from logged_arm import NAMES, record, write_log, write_model
from support import shared_file

import simshift
from simshift import ShiftError, ShiftWarning

ROWS = record(damping=0.5, gear=0.3)
TIME, QPOS, QVEL, CTRL = ROWS[:, 0], ROWS[:, 1:3], ROWS[:, 3:5], ROWS[:, 5:]
JOINTS = ["shoulder", "elbow"]


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_model()


def errors(log, *mapping, model="arm.xml"):
    results = simshift.gap(model, log, mapping=list(mapping), horizon=0.4, num_threads=1)
    return [results["summary"]["windows"], *(joint["nominal"] for joint in results["joints"])]


def assert_clean(log, *mapping, rows=ROWS, names=NAMES, rel=1e-4):
    assert errors(log, *mapping) == pytest.approx(errors(write_log("clean.csv", rows, names)), rel=rel)


def edited(change, name="log.csv"):
    Path(name).write_text(change(Path(write_log(name, ROWS)).read_text()), newline="")
    return name


@pytest.mark.parametrize(
    "change",
    [
        lambda text: text.replace(",", ";").replace(".", ","),
        lambda text: text.replace(",", "\t"),
        lambda text: text.replace(",", "   "),
        lambda text: text.replace(",", " | "),
        lambda text: "\ufeff" + text.replace("\n", ",\r\n") + ",,,\r\n",
        lambda text: "sep=,\n# made by hand\n\n" + text.upper(),
        lambda text: "# " + text,
        lambda text: "Run 3,,,,,,\n,,,,,,\n" + text,
        lambda text: "Arm\n" + text.replace(",", " ").replace(".", ","),
        lambda text: '"' + text.replace(",", '","').replace("\n", '"\n"')[:-1],
        lambda text: text.replace("\n", ",text\n"),
    ],
)
def test_text_as_it_is_saved(change):
    assert_clean(edited(change))


def test_a_last_line_that_is_cut_short_is_left_out():
    with pytest.warns(ShiftWarning, match="line 403, the last, is cut short"):
        assert_clean(edited(lambda text: text + "4.01,0.3"))


def test_arrays_and_json():
    np.savez("whole.npz", time=TIME, qpos=QPOS, qvel=QVEL, ctrl=CTRL[:-1], note="text")
    np.savez("named.npz", **dict(zip(NAMES, ROWS.T, strict=True)))
    records = [
        {"t": t, "joints": {"name": JOINTS[::-1], "q": [q2, q1], "v": [v2, v1]}, "u": u}
        for t, q1, q2, v1, v2, *u in ROWS.tolist()
    ]
    Path("records.json").write_text(json.dumps({"robot": "arm", "entries": records}))
    Path("records.jsonl").write_text("\n".join(map(json.dumps, records)))
    Path("columns.json").write_text(json.dumps(dict(zip(NAMES, ROWS.T.tolist(), strict=True))))
    np.save("bare.npy", ROWS[:, [1, 2, 3, 4, 5, 6]])
    Path("quoted.json").write_text(json.dumps([dict(zip(NAMES, map(str, row), strict=True)) for row in ROWS.tolist()]))
    for name in ("whole.npz", "named.npz", "columns.json", "quoted.json"):
        assert_clean(name)
    for name in ("records.json", "records.jsonl"):
        assert_clean(name, "qpos=joints.q[{name}]", "qvel=joints.v[{name}]", "ctrl=u")
    columns = {"qvel": {"shoulder": "[2]", "elbow": "[3]"}, "ctrl": {"servo": "[4]", "elbow": "[5]"}}
    assert_clean("bare.npy", "rate=100", "qpos=[{i}]", columns)


def test_parquet_with_lists_and_episodes():
    arrow = pytest.importorskip("pyarrow", reason="needs the extra 'parquet'")
    from pyarrow import parquet

    columns = {"timestamp": TIME.tolist(), "observation.state": QPOS.tolist(), "action": CTRL.tolist()}
    table = {name: 2 * own for name, own in columns.items()} | {
        "episode_index": [0] * 401 + [1] * 401,
        "task": ["x"] * 802,
    }
    parquet.write_table(arrow.table(table), "log.parquet")
    mapping = "qpos=observation.state", "ctrl=action"
    clean = errors(write_log("clean.csv", ROWS[:, [0, 1, 2, 5, 6]], NAMES[:3] + NAMES[5:]))
    assert errors("log.parquet", *mapping, "episode=episode_index") == pytest.approx([20, *clean[1:]], rel=1e-4)
    with pytest.raises(ShiftError, match="row 402: the time runs backwards.*episode=COLUMN"):
        errors("log.parquet", *mapping)


@pytest.mark.parametrize("name", ["run.bag", "sqlite", "mcap", "mcap/mcap.mcap"])
def test_ros_bags(name):
    pytest.importorskip("rosbags", reason="needs the extra 'ros'")
    from rosbags import rosbag1, rosbag2, typesys

    is_first, folder = name.endswith(".bag"), name.partition("/")[0]
    store = typesys.get_typestore(typesys.Stores.ROS1_NOETIC if is_first else typesys.Stores.ROS2_HUMBLE)
    state, header, stamp = (
        store.types[own] for own in ("sensor_msgs/msg/JointState", "std_msgs/msg/Header", "builtin_interfaces/msg/Time")
    )
    storage = rosbag2.StoragePlugin.MCAP if folder == "mcap" else rosbag2.StoragePlugin.SQLITE3
    with rosbag1.Writer(name) if is_first else rosbag2.Writer(folder, version=9, storage_plugin=storage) as writer:
        topics = [
            writer.add_connection(own, state.__msgtype__, typestore=store) for own in ("/joint_states", "/targets")
        ]
        for row, jitter in enumerate(np.random.default_rng(0).integers(0, 5_000_000, len(ROWS)).tolist()):
            at = 1_700_000_000 * 10**9 + row * 10**7
            head = header(*[row] * is_first, stamp(*divmod(at, 10**9)), "")
            contents = [(QPOS[row], QVEL[row], np.ones(2)), (CTRL[row], np.zeros(0), CTRL[row])]
            for topic, arrays in zip(topics, contents, strict=True):
                message = state(head, JOINTS[::-1], *(own[::-1].copy() for own in arrays))
                writer.write(
                    topic,
                    at + jitter,
                    (store.serialize_ros1 if is_first else store.serialize_cdr)(message, state.__msgtype__),
                )
    assert_clean(name, "ctrl_from=/targets")
    with pytest.raises(ShiftError, match="no column 'ctrl:servo'.*ctrl_from"):
        errors(name)
    with pytest.raises(ShiftError, match="unknown topic 'target'. Did you mean '/targets'"):
        errors(name, "ctrl_from=target")


def test_json_in_mcap():
    writers = pytest.importorskip("mcap.writer", reason="needs the extra 'ros'")
    with open("log.mcap", "wb") as file:
        (writer := writers.Writer(file)).start()
        channel = writer.register_channel("robot", "json", writer.register_schema("row", "jsonschema", b"{}"))
        for row, values in enumerate(ROWS.tolist()):
            writer.add_message(
                channel, row * 10**7, json.dumps(dict(zip(NAMES[1:], values[1:], strict=True))).encode(), 0
            )
        writer.finish()
    assert_clean("log.mcap", "state_from=robot")


def test_units_signs_and_offsets():
    rows = (ROWS - [0, 0.5, 0, 0, 0, 0.5, 0]) * [1000, *np.degrees([-1, 1, -1, 1, -1]), 1]
    rows[:, 6] = np.rint(30_000 * rows[:, 6]) % 2**16
    write_log("log.csv", rows, ["ms", "a1", "a2", "v1", "v2", "u1", "u2"])
    Path("map.yaml").write_text(
        "format: 1\ntime: ms\ntime_unit: ms\nangle_unit: deg\nqpos: a{n}\nqvel: v{n}\n"
        "ctrl: {servo: u1, motor: {column: u2, bits: 16, scale: 3.333333e-5}}\n"
    )
    assert_clean("log.csv", "map.yaml", "signs.shoulder=-1", "offsets.shoulder=0.5")


def test_wrapped_angles_and_true_turns():
    rows = record(gear=3.0, seed=1)
    assert np.ptp(rows[:, 2]) > 2 * np.pi
    wrapped = rows.copy()
    wrapped[:, [1, 2, 5]] %= 2 * np.pi
    write_model(gear=2.9)
    assert errors(write_log("log.csv", wrapped)) == pytest.approx(
        errors(write_log("clean.csv", rows), "angle_unit=rad"), rel=1e-4
    )


def test_commands_at_another_rate():
    held = ROWS.copy()
    held[:, 5:] = np.repeat(CTRL[::4], 4, axis=0)[:401]
    sparse = np.where((np.arange(401)[:, None] % 4 > 0) & (np.arange(7) >= 5), np.nan, ROWS)
    Path("log.csv").write_text(Path(write_log("log.csv", sparse)).read_text().replace("nan", ""))
    np.savez("log.npz", time=TIME, qpos=QPOS, qvel=QVEL, ctrl_time=TIME[::4], ctrl=CTRL[::4])
    Path("run").mkdir()
    write_log("run/states.csv", ROWS[:, :5], NAMES[:5])
    write_log("run/commands.csv", ROWS[::4][:, [0, 5, 6]], [NAMES[0], *NAMES[5:]])
    assert_clean("log.csv", rows=held)
    assert_clean("log.npz", rows=held)
    assert_clean("run", "state_from=states.csv", "ctrl_from=commands.csv", rows=held)


def test_no_window_crosses_a_gap_and_irregular_rows_are_exact():
    is_kept = np.ones(401, dtype=bool)
    is_kept[150:200] = is_kept[1::7] = False
    rows = np.where(is_kept[:, None] | (np.arange(7) % 6 == 0) | (np.arange(7) == 5), record(), np.nan)
    # A row that is lost here would not be if the command held across the gap.
    rows[150:200, 5:] = 0.9
    count, *found = errors(write_log("log.csv", rows))
    assert count == 7
    assert max(found) < 1e-3
    flagged = np.column_stack([np.nan_to_num(rows), is_kept])
    assert errors(write_log("flagged.csv", flagged, [*NAMES, "ok"]), "valid=ok")[0] == 7


@pytest.mark.parametrize(
    ("factors", "columns", "message"),
    [
        ([1000, 1, 1, 1, 1, 1, 1], range(7), "time_unit=ms"),
        ([1e6, 1, 1, 1, 1, 1, 1], [0, 1, 2, 5, 6], "time_unit=us"),
        ([1, *[57.3] * 5, 1], range(7), "'shoulder' reaches.*angle_unit=deg"),
        ([1, 1, 57.3, 1, 1, 1, 1], [0, 1, 2, 5, 6], "do not behave like radians"),
        ([1, 1, 1, 1, 57.3, 1, 1], range(7), "velocity of 'elbow' is 57"),
        ([1, 1, 1, -1, 1, 1, 1], range(7), "velocity of 'shoulder' is -0.99"),
        ([1, 1, 1, 1, 1, 1, 885], range(7), "command of 'motor' reaches.*'scale'"),
        ([1] * 7, range(6), "no column 'ctrl:motor'.*--map ctrl.motor=COLUMN"),
        ([1] * 7, range(1, 7), "no column 'time'.*rate=200"),
        ([1] * 7, [0, 5, 6], "no column 'qpos:shoulder'"),
    ],
)
def test_a_unit_that_is_not_declared_or_a_missing_column_is_refused(factors, columns, message):
    with pytest.raises(ShiftError, match=message):
        errors(write_log("log.csv", (ROWS * factors)[:, columns], [NAMES[at] for at in columns]))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: "", "the file is empty"),
        (lambda text: text.partition("\n")[0], "log.csv: the file has a header, but no rows"),
        (lambda text: text.replace("\n0.5,", "\n0.3,"), "line 52: the time runs backwards"),
        (lambda text: text.replace("\n0.5,", "\n0.5,x"), "column 'qpos:shoulder': line 52 has 'x"),
        (lambda text: text.replace("\n0.5,", "\n0,5,"), "line 52 has 8 cells, but the header has 7"),
        (lambda text: text.replace("qvel:elbow", "qpos:elbow"), "has this name twice"),
    ],
)
def test_a_broken_table_is_refused(change, message):
    with pytest.raises(ShiftError, match=message):
        errors(edited(change))


@pytest.mark.parametrize(
    ("mapping", "message"),
    [
        ("time_units=ms", "Did you mean 'time_unit'"),
        ("angle_unit=grad", "Did you mean 'rad'"),
        ("signs.elbow=2", "must be 1 or -1"),
        ("offsets.elbo=2", "Did you mean 'elbow'"),
        ("qpos=pos{i}", "unknown column 'pos0'"),
        ("joints=shoulder,hand", "unknown joint 'hand'"),
        ("valid=enabled", "unknown column 'enabled'"),
        ("format=2", "upgrade simshift"),
        ("absent.yaml", "cannot read the file"),
    ],
)
def test_a_wrong_mapping_is_refused(mapping, message):
    with pytest.raises(ShiftError, match=message):
        errors(write_log("log.csv", ROWS), mapping)


@pytest.mark.parametrize("suffix", [".npz", ".npy", ".json", ".jsonl", ".parquet", ".mcap", ".bag", ".xlsx"])
def test_a_damaged_file_is_refused(suffix):
    Path(f"log{suffix}").write_bytes(b"PK\x03\x04\xff\xfe" * 9)
    with pytest.raises(ShiftError, match=f"log{suffix}"):
        errors(f"log{suffix}")


SO101 = "joints=shoulder_pan,shoulder_lift,elbow_flex,wrist_flex,wrist_roll,-"
RAW = {
    "double_pendulum": ("20220812-060143-PM_measured.csv", "qpos=pos{n}", "qvel=vel{n}", "ctrl=tau{n}"),
    "so101": (
        "wave_motion",
        "state_from=state_motor.csv",
        "ctrl_from=control.csv",
        "time_unit=us",
        SO101,
        "qpos=positions",
        "qvel=velocities",
        "ctrl=positions",
    ),
    "xl330": (
        "2026-01-15_10h29m21.json",
        "qpos=position",
        "valid=torque_enable",
        "ctrl.volts={column: load, bits: 16, scale: 0.0083616}",
    ),
    "go2": (
        "20250617_motor_response_real_200Hz_head.csv",
        "rate=200",
        "qpos=jpos{i}",
        "qvel=jvel{i}",
        "ctrl=jpos{i}_des",
    ),
}


def by_hand(name, path):
    """The rows of a raw file, in the order of simshift's own layout."""
    if name == "xl330":
        entries = [own for own in json.loads(path.read_text())["entries"] if own["torque_enable"]]
        return [
            [own["timestamp"], own["position"], np.uint16(own["load"]).astype(np.int16) * 7.4 / 885] for own in entries
        ]
    if name == "so101":
        states, targets = (
            np.array(
                [[own.strip('"[] \n') for own in line.split(",")[1:]] for line in list((path / file).open())[1:]], float
            )
            for file in ("state_motor.csv", "control.csv")
        )
        return np.column_stack([states[:, 0] / 1e6, states[:, 1:6], states[:, 7:12], targets[:, 1:6]])
    table = np.loadtxt(path, delimiter=",", skiprows=1)
    return np.column_stack([np.arange(len(table)) / 200, table[:, 1:37]]) if name == "go2" else table


@pytest.mark.parametrize("name", RAW)
def test_the_files_of_real_machines_as_their_sources_saved_them(name):
    folder, (file, *mapping) = shared_file(f"logs/{name}"), RAW[name]
    header = next((folder / "train").iterdir()).read_text().partition("\n")[0].split(",")
    clean = write_log("clean.csv", by_hand(name, folder / "raw" / file), header)
    found, expected = (
        errors(folder / "raw" / file, *mapping, model=folder / "model.xml"),
        errors(clean, model=folder / "model.xml"),
    )
    assert found == pytest.approx(expected, rel=1e-3)


def test_past_the_limits_comes_a_refusal():
    with open("large.csv", "wb") as file:
        file.truncate(2**28 + 1)
    Path("wide.csv").write_text("a," * 5001)
    np.save("wide.npy", np.zeros((2, 5001)))
    for name, message in {"large.csv": "256 MiB", "wide.csv": "limit of 5,000", "wide.npy": "limit of 5,000"}.items():
        with pytest.raises(ShiftError, match=message):
            errors(name)
