"""Films an episode that fails, beside the nominal episode with the same seed."""

import io
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw

from simshift.analysis.audit.sketch import SIZE, Sketcher
from simshift.analysis.runners import EpisodeRunner
from simshift.analysis.study.study import NOMINAL, Study
from simshift.formats.grid import Condition

_FRAMES_PER_SECOND, _SECONDS, _PAUSE = 20, 4.0, 1.0
_CAPTION_HEIGHT = 26


class _Camera:
    """Records some steps of an episode."""

    def __init__(self, steps: range) -> None:
        self._steps, self._step, self._sketcher = steps, 0, Sketcher()
        self.frames: list[Image.Image] = []

    def __call__(self, job: int, runner: EpisodeRunner, world: int) -> None:
        if self._step in self._steps:
            if scene := runner.scene(world):
                self.frames.append(self._sketcher.draw(*scene))
            else:
                self.frames.append(Image.fromarray(np.asarray(runner.render(world), dtype=np.uint8)).resize(SIZE))
        self._step += 1


def film(
    study: Study, name: str, condition: Condition, seed: int, titles: Sequence[str], control_dt: float, is_mujoco: bool
) -> bytes:
    """Return a GIF of the last seconds of a policy's episode."""
    length = next(episode.length for episode in study.played[name][condition.name] if episode.seed == seed)
    stride = max(1, round(1 / (_FRAMES_PER_SECOND * control_dt)))
    count = min((length - 1) // stride, round(_SECONDS / (stride * control_dt)))
    steps = range(length - 1 - count * stride, length, stride)
    cameras = [_Camera(steps), _Camera(steps)]
    for own, camera in zip((NOMINAL, condition), cameras, strict=True):
        study.watch(name, own, seed, camera, **({} if is_mujoco else {"render_mode": "rgb_array"}))
    pictures, (width, height) = [], SIZE
    for number, step in enumerate(steps):
        picture = Image.new("RGB", (2 * width + 4, height + _CAPTION_HEIGHT), "white")
        pen = ImageDraw.Draw(picture)
        for left, camera, title in zip((0, width + 4), cameras, titles, strict=True):
            if camera.frames:
                picture.paste(camera.frames[min(number, len(camera.frames) - 1)], (left, _CAPTION_HEIGHT))
            pen.text((left + 4, 4), title, fill="black", font_size=15)
        pen.text((width - 4, 4), f"{step * control_dt:.2f} s", fill="dimgray", font_size=15, anchor="ra")
        pictures.append(picture.quantize(64, Image.Quantize.FASTOCTREE))
    durations = [1000 * stride * control_dt] * count + [1000 * _PAUSE]
    file = io.BytesIO()
    pictures[0].save(file, "GIF", save_all=True, append_images=pictures[1:], duration=durations, loop=0)
    return file.getvalue()
