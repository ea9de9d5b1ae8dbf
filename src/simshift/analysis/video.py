"""Records the frames of episodes, and writes a video that shows two episodes side by side."""

import ctypes.util
import os
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from simshift.formats.files import write_atomically
from simshift.spec.errors import ShiftError, import_extra

_FRAMES_PER_SECOND = 25
_CAPTION_HEIGHT = 32


class Film:
    """The frames of one episode, at about the frame rate of a video."""

    def __init__(self, steps_per_second: float) -> None:
        self._stride, self._steps = max(1, round(steps_per_second / _FRAMES_PER_SECOND)), 0
        self.rate = steps_per_second / self._stride
        self.frames: list[np.ndarray] = []

    def see(self, render: Callable[[], Any]) -> None:
        """Count a step, and render it if a frame is due."""
        if self._steps % self._stride == 0:
            try:
                self.frames.append(np.asarray(render(), dtype=np.uint8))
            except Exception as error:
                raise ShiftError(
                    f"the task cannot render ({error!r}). Without a display, MuJoCo needs EGL, or OSMesa "
                    "(Debian: apt install libosmesa6); MUJOCO_GL chooses between them"
                ) from error
        self._steps += 1


def check_video_path(path: Path) -> None:
    """Raise `ShiftError` unless a video can be written there."""
    if path.suffix.lower() not in (".mp4", ".gif"):
        raise ShiftError(f"a video must be an .mp4 or a .gif file; rename {path.name!r}")
    if not path.expanduser().absolute().parent.is_dir():
        raise ShiftError(f"cannot write {path}: there is no folder {str(path.parent)!r}")
    if path.suffix.lower() == ".mp4":
        import_extra("imageio_ffmpeg", "video")


@contextmanager
def off_screen() -> Iterator[None]:
    """Make Gymnasium use a headless renderer if there is no display and the user has not chosen a renderer."""
    needs_headless = sys.platform == "linux" and not {"MUJOCO_GL", "DISPLAY", "WAYLAND_DISPLAY"} & os.environ.keys()
    if needs_headless:
        os.environ["MUJOCO_GL"] = "osmesa" if ctypes.util.find_library("OSMesa") else "egl"
    try:
        yield
    finally:
        if needs_headless:
            del os.environ["MUJOCO_GL"]


def write_side_by_side(path: Path, films: Sequence[Film], titles: Sequence[str]) -> None:
    """Write the films next to each other. A film that ends early keeps showing its last frame, dimmed."""
    import imageio.v2 as imageio

    captions = [_caption(title, film.frames[0].shape[1]) for title, film in zip(titles, films, strict=True)]
    is_gif = path.suffix.lower() == ".gif"
    timing: dict[str, Any] = {"duration": 1000 / films[0].rate, "loop": 0}
    with tempfile.TemporaryDirectory() as folder:
        draft = Path(folder, f"draft{path.suffix.lower()}")
        with imageio.get_writer(draft, **timing if is_gif else {"fps": films[0].rate, "macro_block_size": 2}) as writer:
            for frame in range(max(len(film.frames) for film in films)):
                shown = [film.frames[frame] if frame < len(film.frames) else film.frames[-1] // 2 for film in films]
                writer.append_data(np.hstack([np.vstack(pair) for pair in zip(captions, shown, strict=True)]))
        write_atomically({path.expanduser(): draft.read_bytes()})


def _caption(text: str, width: int) -> np.ndarray:
    from PIL import Image, ImageDraw

    image = Image.new("RGB", (width, _CAPTION_HEIGHT), "white")
    ImageDraw.Draw(image).text((8, 6), " ".join(text.split()), fill="black", font_size=18)
    return np.asarray(image)
