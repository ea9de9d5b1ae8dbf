"""Every format as people really save it, damaged at random, and past its limits."""

import io
import re
import resource
import subprocess
import warnings
import zipfile

import numpy as np
import pytest
from clean_files import FORMATS
from hypothesis import given, settings
from hypothesis import strategies as st
from support import command

from simshift import ShiftError, ShiftWarning
from simshift.policies import load_policy

KEYS = (
    "target|mode|params|param|low|shifts|grid|sweeps|env_id|score|min|joints|damping|sigma|task|range|operation|delta"
)
EMPTY_SECTIONS = {
    "shifts": "    seed:\n",
    "grid": "  env_kwargs:\n",
    "card": "env_kwargs:\n",
    "config": "make_kwargs:\n",
    "locomujoco": "Geoms:\n",
    "isaacgym": "    sim_params:\n",
    "adr": "env:\n",
}
SPELLINGS = {
    "byte-order mark": lambda text: text.encode("utf-8-sig"),
    "UTF-16": lambda text: text.encode("utf-16"),
    "UTF-16 without a mark": lambda text: text.encode("utf-16-be"),
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "CR": lambda text: text.replace("\n", "\r"),
    "exponents": lambda text: text.replace("0.8", "8e-1").replace("100", "1e2"),
    "quoted numbers": lambda text: re.sub(r"(0\.8|1\.25|100)", r'"\1"', text),
    "case of keys": lambda text: re.sub(rf"(?i)\b({KEYS}):", lambda found: found[0].upper(), text),
    "case of modes": lambda text: re.sub(
        r": (uniform|scaling|dynamics|linear)\b", lambda found: found[0].title(), text
    ),
    "stray spaces": lambda text: re.sub(r": (uniform|gravity)\b", r':   " \1 "', text).replace("\n", "  \n\n"),
    "anchors": lambda text: re.sub(r"\{(.*?)\}", r"{<<: &shared {\1}}", text.replace("0.8", "&number 0.8", 1), count=1),
    "comments": lambda text: f"# é\n---\n{text}...\n",
}


@pytest.fixture
def read(tmp_path):
    def call(kind, content):
        (tmp_path / "file.yaml").write_bytes(content if isinstance(content, bytes) else content.encode())
        return FORMATS[kind][1](tmp_path / "file.yaml")

    return call


@pytest.mark.parametrize("spelling", SPELLINGS)
@pytest.mark.parametrize("kind", FORMATS)
def test_a_spelling_means_the_same(read, kind, spelling):
    assert read(kind, SPELLINGS[spelling](FORMATS[kind][0])) == read(kind, FORMATS[kind][0])


@pytest.mark.parametrize("kind", FORMATS)
def test_an_empty_section_means_nothing(read, kind):
    assert read(kind, FORMATS[kind][0] + EMPTY_SECTIONS[kind]) == read(kind, FORMATS[kind][0])


@pytest.mark.parametrize("kind", FORMATS)
def test_what_is_ambiguous_is_named_with_its_line(read, kind):
    text = FORMATS[kind][0]
    lines, comma = text.splitlines(keepends=True), text[: text.index("0.8")].count("\n") + 1
    with pytest.raises(ShiftError, match=f"file.yaml: line {len(lines) + 1}: .*duplicate key"):
        read(kind, text + lines[0])
    with pytest.raises(ShiftError, match=f"file.yaml: line {len(lines)}: .*not tabs"):
        read(kind, "".join(lines[:-1]) + "\t" + lines[-1].lstrip())
    # In a list, the two halves are valid items, so there it is a warning.
    with pytest.raises((ShiftError, ShiftWarning), match=f"file.yaml: line {comma}: 0,8 .*decimal comma"):
        read(kind, text.replace("0.8", "0,8", 1))


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(("fault", "cause"), [(b"\tb: 1", "not tabs"), (b"b: c: d", "not valid"), (b"\xff", "UTF-8")])
def test_lines_are_counted_however_they_end(read, end, fault, cause):
    with pytest.raises(ShiftError, match=f"line 4: .*{cause}"):
        read("shifts", f"a: 1{end}{end}{end}".encode() + fault)


def test_a_tightly_written_list_is_no_decimal_comma(read):
    assert read("shifts", "- {target: dynamics, mode: set, params: {param: gravity, value: [0,0,-9]}}")


def test_a_grids_error_names_the_line_of_the_key(read):
    with pytest.raises(ShiftError, match="line 12: condition 'a'.*Did you mean 'linear'"):
        read("grid", FORMATS["grid"][0].replace("  - target", "\n  - target").replace("linear", "liner"))


PIECES = [
    "",
    ":",
    "-",
    "[",
    "]",
    "{",
    "}",
    ",",
    "\n",
    "\r",
    " ",
    "&a ",
    "*a",
    "~",
    "!!set ",
    "1e999",
    ".nan",
    "-1",
    "true",
    "? ",
    "\0",
]
EDITS = st.lists(st.tuples(st.floats(0, 1), st.integers(0, 12), st.sampled_from(PIECES)), min_size=1, max_size=3)


@pytest.mark.parametrize("kind", FORMATS)
def test_a_damaged_file_loads_or_is_refused(read, kind):
    outcomes = set()

    @settings(max_examples=120, derandomize=True, deadline=None, database=None)
    @given(EDITS)
    def attempt(edits):
        text = FORMATS[kind][0]
        for where, length, piece in edits:
            text = text[: int(where * len(text))] + piece + text[int(where * len(text)) + length :]
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ShiftWarning)
            try:
                outcomes.add(type(read(kind, text)))
            except ShiftError as error:
                assert "file.yaml" in str(error)
                outcomes.add(ShiftError)

    attempt()
    assert ShiftError in outcomes and len(outcomes) == 2


def test_a_damaged_policy_file_is_refused(tmp_path):
    load_policy("hopper-nominal").save(path := tmp_path / "policy.npz")
    whole, random = path.read_bytes(), np.random.default_rng(0)
    for place in random.integers(len(whole), size=60):
        path.write_bytes(whole[:place] + whole[place + 5 :])
        with pytest.raises(ShiftError, match="policy.npz"):
            load_policy(path)


def _bomb(opening, closing):
    levels = (f"a{n + 1}: &a{n + 1} {opening}{', '.join([f'*a{n}'] * 9)}{closing}\n" for n in range(12))
    return "a0: &a0 {x: 1}\n" + "".join(levels)


PAST_THE_LIMITS = """
import pathlib, simshift
from simshift.formats.grid import load_grid
from simshift.policies import load_policy
files = "/dev/zero", "deep.yaml", "aliases.yaml", "merges.yaml"
lag = {"target": "latency", "mode": "fixed", "params": {"steps": 10_000}}
for attempt in [
    *(lambda name=name: simshift.load_shifts(name) for name in files),
    lambda: simshift.make_robust("Hopper-v5", [lag] * 2_001),
    lambda: load_grid({"sweeps": [{"product": ["gravity=1:2:1000", "wind=1:2:1000"]}]}),
    lambda: simshift.evaluate(episodes=10**7),
    lambda: simshift.make_robust("Hopper-v5", lag | {"params": {"steps": 10_001}}),
    lambda: simshift.make_robust_vec("Hopper-v5", 20_000, lag, num_threads=1),
    lambda: simshift.make_robust_vec("Hopper-v5", 10**9),
    lambda: simshift.make_robust_vec("Humanoid-v5", 10**6),
    lambda: simshift.make_robust_vec("CartPole-v1", 10**7),
    lambda: load_policy("bomb.npz"),
]:
    try:
        attempt()
    except simshift.ShiftError as error:
        print(error)
"""


@pytest.mark.slow
def test_past_the_limits_comes_a_refusal_within_caps_on_memory_and_time(tmp_path):
    (tmp_path / "deep.yaml").write_text("a: " + "[" * 100_000)
    (tmp_path / "aliases.yaml").write_text(_bomb("[", "]"))
    (tmp_path / "merges.yaml").write_text(_bomb("{<<: [", "]}"))
    with zipfile.ZipFile(archive := io.BytesIO(), "w") as file:
        file.writestr("format.npy", b"")
        file.infolist()[0].file_size = 2**31 - 1
    (tmp_path / "bomb.npz").write_bytes(archive.getvalue())

    def cap():
        resource.setrlimit(resource.RLIMIT_AS, (4 * 2**30,) * 2)
        resource.setrlimit(resource.RLIMIT_CPU, (60, 60))

    process = command("-c", PAST_THE_LIMITS, cwd=tmp_path, stdout=subprocess.PIPE, preexec_fn=cap)
    expected = [
        "16 MiB",
        "deeper than 50",
        "2,000,000 values",
        "2,000,000 values",
        "2,001 shifts",
        "1,000,000 conditions",
    ]
    expected += ["500,000,000 episodes", "10000", "histories of 20,000 worlds need", "1,000,000,000 worlds need"]
    expected += ["1,000,000 worlds need", "10,000,000 environments need", "unpacked bytes"]
    lines = process.communicate()[0].splitlines()
    assert [words for words, line in zip(expected, lines, strict=True) if words not in line] == []


@pytest.mark.parametrize("kind", FORMATS)
def test_loading_runs_no_code(read, kind, tmp_path):
    with pytest.raises(ShiftError, match="constructor"):
        read(kind, FORMATS[kind][0] + f"x: !!python/object/apply:os.mkdir ['{tmp_path}/ran']\n")
    assert not (tmp_path / "ran").exists()
