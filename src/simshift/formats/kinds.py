"""Detects a file's format from its keys. A reader that gets the wrong format can then name it in the error."""

import difflib
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from simshift.formats.document import Document, FilePath
from simshift.formats.locomujoco import flat, sections
from simshift.formats.parsing import UnreadableError
from simshift.spec.errors import ShiftError

# A file's top-level entries, with the keys in lower case.
Top = dict[str, Any]


class Kind(NamedTuple):
    """A file format.

    Attributes:
        name: The format's name. Messages put it after "this is".
        remedy: What to do with such a file.
        matches: Whether a file with these top-level entries has this format.
    """

    name: str
    remedy: str
    matches: Callable[[Top], bool]


def _top(data: Any) -> Top:
    return {str(key).strip().lower(): value for key, value in data.items()} if isinstance(data, Mapping) else {}


def _has_all(*alternatives: str) -> Callable[[Top], bool]:
    """Match a file that has all keys of at least one alternative. An alternative is keys separated by spaces."""
    return lambda top: any(top.keys() >= set(keys.split()) for keys in alternatives)


def _mostly(top: Top, keys: Collection[str]) -> bool:
    """Whether at least half of a file's keys are among `keys`. One common key, such as `joints`, is not enough."""
    return 2 * sum(key in keys for key in top) >= len(top) > 0


_CARD_KEYS = {"env_kwargs", "max_episode_steps", "score", "observation", "dataset"}
_LOCOMUJOCO_KEYS = {*sections.SECTIONS, *flat.KEYS}
_ISAACGYM_SECTIONS = {"frequency", "observations", "actions", "sim_params", "actor_params"}
_ISAACGYM_TASK_KEYS = {"randomize", "randomization_params", "adr"}
_OMNI_WORDS = {"on_reset", "on_interval", "on_startup", "distribution_parameters"}
_OMNI_WORDS |= {"rigid_prim_views", "articulation_views"}


def _is_configuration(top: Top) -> bool:
    return "env_id" in top and bool(top.keys() & {"shifts", "seed", "make_kwargs"}) and not top.keys() & _CARD_KEYS


def _is_omniisaacgym(top: Top) -> bool:
    for entries in (top, _top(top.get("task"))):
        if _top(entries.get("domain_randomization")).keys() & {"randomize", "randomization_params"}:
            return True
    # The block may have been copied out of its file.
    block = _top(top.get("randomization_params", top))
    rules = [_top(block.get(section)) for section in ("observations", "actions")]
    rules += map(_top, _top(block.get("simulation")).values())
    return any(entries.keys() & _OMNI_WORDS for entries in (block, *rules))


def _is_isaacgym(top: Top) -> bool:
    task = _respelt(_top(top.get("task")))
    return (
        bool(top.keys() & {"physics_engine", "randomize", "randomization_params", "actor_params"})
        or bool(task.keys() & {"task", "physics_engine", *_ISAACGYM_TASK_KEYS})
        or _mostly(top, _ISAACGYM_SECTIONS)
    )


def _is_hydra(top: Top) -> bool:
    """Whether the file has Hydra's `defaults`. The files listed there may contain an IsaacGymEnvs task."""
    return isinstance(top.get("defaults"), list | str)


def _is_training(top: Top) -> bool:
    is_rl_games = bool(_top(top.get("params")).keys() & {"algo", "network", "config"})
    is_sb3_zoo = any("n_timesteps" in _top(value) for value in top.values())
    names_a_learner = bool(top.keys() & {"algo", "algorithm", "agent", "trainer", "experiment", "learning_rate"})
    return is_rl_games or is_sb3_zoo or names_a_learner


_REWRITE = "simshift does not read this format, so write its randomization as a shift file"
_NO_SHIFTS = "it declares no shifts, and simshift does not read it"
_AS_SHIFTS = "give it as the shifts"

RESULTS = Kind(
    "a study's results", "pass its folder to 'simshift report'", _has_all("fingerprint policies", "fingerprint logs")
)
GRID = Kind("an evaluation grid", "pass it to 'simshift evaluate --grid'", _has_all("grid", "sweeps"))
CONFIGURATION = Kind(
    "a RobustRLlib configuration",
    "read it with simshift.load_config, or extract its shifts with 'simshift convert'",
    _is_configuration,
)
CARD = Kind("a task card", "give it in place of a task's name, to make_env or a command", _has_all("env_id"))
_AS_TASK = "give it in place of a task's name"
UNITREE = Kind("a Unitree deployment file", _AS_TASK, _has_all("kps kds", "joint_ids_map step_dt"))
ROBOT_CARD = Kind("a robot card", _AS_TASK, _has_all("model control_dt", "model observation", "control_dt observation"))
SHIFTS = Kind("a shift file", _AS_SHIFTS, _has_all("shifts"))
OMNIISAACGYM = Kind(
    "an OmniIsaacGymEnvs task file",
    "simshift reads IsaacGymEnvs' 'task.randomization_params' but not this 'domain_randomization', "
    "so write its rules as a shift file",
    _is_omniisaacgym,
)
ISAACGYM = Kind("an IsaacGymEnvs task file", _AS_SHIFTS, _is_isaacgym)
LOCOMUJOCO = Kind("a LocoMuJoCo randomization file", _AS_SHIFTS, lambda top: _mostly(top, _LOCOMUJOCO_KEYS))
HYDRA = Kind("a Hydra configuration", "if it is an IsaacGymEnvs task file, give it as the shifts", _is_hydra)
_NO_YAML = "a YAML or JSON file is needed here"
XML = Kind("XML, such as a robot's model", _NO_YAML, lambda top: False)
# Files that hold no YAML or JSON data are identified by their suffix.
_BY_SUFFIX = {
    suffix: Kind(name, _NO_YAML, lambda top: False)
    for name, suffixes in {
        "a CSV table": ".csv",
        "a Markdown page": ".md",
        "a Python program": ".py",
        "a NumPy file": ".npy .npz",
        "an ONNX model": ".onnx",
        "a Torch file": ".pt .pth",
        "a pickle": ".pkl",
        "a ZIP archive": ".zip",
    }.items()
    for suffix in suffixes.split()
}

# The first matching format is used.
_KINDS = (
    RESULTS,
    GRID,
    CONFIGURATION,
    CARD,
    SHIFTS,
    Kind("the output of 'simshift check --json'", _NO_SHIFTS, _has_all("findings passed")),
    Kind(
        "a simshift checkpoint", "pass its data to load_state_dict", _has_all("format parts", "format params streams")
    ),
    OMNIISAACGYM,
    Kind("an Isaac Lab environment configuration", _REWRITE, _has_all("decimation sim", "scene events")),
    UNITREE,
    ROBOT_CARD,
    ISAACGYM,
    LOCOMUJOCO,
    Kind(
        "a training configuration",
        "simshift does not read it, so give the task card, grid or randomization file that it uses",
        _is_training,
    ),
    HYDRA,
)
_KNOWN_KEYS = sorted(
    {"shifts", "grid", "sweeps", "env_id", "task", "domain_randomization"}
    | _LOCOMUJOCO_KEYS
    | _ISAACGYM_SECTIONS
    | _ISAACGYM_TASK_KEYS
)
# Keys are checked for typing errors only up to this count. No known format has more, and the check would be slow.
_MOST_RESPELT = 100


def identify(data: Any) -> Kind | None:
    """Return the format of a file's data, or `None`. Misspelt keys match too, and the format's reader reports them."""
    if isinstance(data, str):
        return XML if data.lstrip().startswith("<") else None
    if isinstance(data, list | tuple):
        first = _top(data[0]) if data else {}
        if first.keys() & {"target", "mode", "params"}:
            return SHIFTS
        return GRID if first.keys() & {"name", "shifts", "env_kwargs"} else None
    top = _top(data)
    return _first_match(top) or _first_match(_respelt(top))


def _first_match(top: Top) -> Kind | None:
    return next((kind for kind in _KINDS if kind.matches(top)), None)


def _respelt(top: Top) -> Top:
    """Replace each key by the known key that it resembles, if there is one."""
    if len(top) > _MOST_RESPELT:
        return top
    return {(difflib.get_close_matches(key, _KNOWN_KEYS, 1, 0.75) or [key])[0]: value for key, value in top.items()}


def wrong_kind(path: object, found: Kind, wanted: str) -> ShiftError:
    """Return the error for a file of the format `found`, given where `wanted` is needed."""
    error = ShiftError(f"{f'{path}: ' if path else ''}this is {found.name}, not {wanted}; {found.remedy}")
    error.is_placed = bool(path)
    return error


@contextmanager
def naming_other_kinds(document: Document, wanted: str, *accepted: Kind) -> Iterator[None]:
    """If a reader fails on a known format that is not `accepted`, replace the error by one that names the format."""
    try:
        yield
    except ShiftError:
        found = identify(document.data)
        if found is None and not isinstance(document.data, Mapping | list):
            found = _BY_SUFFIX.get(Path(document.path).suffix.lower())
        if found is None or found in accepted:
            raise
        raise wrong_kind(document.path, found, wanted) from None


def read(path: FilePath, wanted: str, *accepted: Kind) -> Document:
    """Call `Document.read`. If the file cannot be parsed but its format is recognized, the error names the format."""
    try:
        return Document.read(path)
    except UnreadableError as error:
        with naming_other_kinds(Document(error.outline, path), wanted, *accepted):
            raise
