"""Coverage-guided fuzzing of the file readers. Anything but a `ShiftError` is a crash, and stops the run.

    pip install atheris && python benchmarks/fuzz.py FORMAT [SECONDS]

FORMAT is shifts, grid, card, config, locomujoco, isaacgym, adr or npz.
"""

import contextlib
import importlib
import sys
import tempfile
import warnings
from pathlib import Path

import atheris

sys.path.insert(0, str(Path(__file__).parent.parent / "tests" / "support"))
with atheris.instrument_imports(include=["simshift"]):
    from simshift import ShiftError
    from simshift.policies import load_policy

    FORMATS = importlib.import_module("clean_files").FORMATS

# What the mutations may insert, beside the words of the clean file.
WORDS = [
    "null",
    "true",
    "[]",
    "{}",
    ".nan",
    "1e999",
    "-1",
    "&a ",
    "*a",
    "<<: ",
    "!!set ",
    "? ",
    "0,5",
    "all",
    "\\x0a  ",
]


def main() -> None:
    kind, seconds = [*sys.argv[1:], "120"][:2]
    warnings.simplefilter("ignore")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (corpus := folder / "corpus").mkdir()
        if kind == "npz":
            load_policy("hopper-nominal").save(corpus / "clean")
            path, read, words = folder / "file.npz", load_policy, WORDS
        else:
            text, read = FORMATS[kind]
            (corpus / "clean").write_text(text)
            path, words = folder / "file.yaml", WORDS + " ".join(own for own, _ in FORMATS.values()).split()
        (folder / "words").write_text("".join(f'"{word}"\n' for word in set(words)))

        def attempt(content: bytes) -> None:
            path.write_bytes(content)
            with contextlib.suppress(ShiftError):
                read(path)

        atheris.Setup([sys.argv[0], str(corpus), f"-dict={folder}/words", f"-max_total_time={seconds}"], attempt)
        atheris.Fuzz()


if __name__ == "__main__":
    main()
