"""The positions and time points of a file, each of which is a case."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from oncoseg.imaging.errors import InputError, reading_file
from oncoseg.imaging.formats.limits import MAX_FRAMES
from oncoseg.imaging.formats.micrographs.image_files import is_picture, open_stacks
from oncoseg.imaging.formats.micrographs.images import Micrograph
from oncoseg.imaging.formats.micrographs.stacks import Stack
from oncoseg.imaging.formats.planes import WHOLE_FILE, Frame, Planes
from oncoseg.imaging.units import UNIT_SECONDS


def list_frames(path: Path) -> dict[Frame, dict[str, str]]:
    """With each one's `position` and `time`. Empty if the file is a single image."""
    if is_picture(path):
        return {}
    frames = {}
    with reading_file(path), open_stacks(path) as stacks:
        if sum(stack.time_count for stack in stacks) > MAX_FRAMES:
            raise InputError(f"{path} claims over {MAX_FRAMES:,} images. Export fewer.")
        names = [stack.name for stack in stacks]
        has_names = all(names) and len(set(names)) == len(names)
        for position, stack in enumerate(stacks, start=1):
            own = {"position": stack.name if has_names else str(position)} if stacks[1:] else {}
            frame = Frame(position if own else None, time_count=stack.time_count)
            if stack.time_count == 1:
                frames[frame] = own
            for time, text in enumerate(_times(stack), start=1):
                frames[frame._replace(time=time)] = own | {"time": text}
    return {} if WHOLE_FILE in frames else frames


def mask_planes(path: Path, image: Micrograph, is_drawn: bool = False) -> Planes:
    """A mask that is named after the image's frame holds that alone. Others are of its file."""
    frame = image.frame
    moment, part = frame._replace(bounds=()).suffix, Frame(bounds=frame.bounds).suffix
    if part and f"{part}_" in f"{path.stem}_":
        return Planes(path)
    if not moment or f"{moment}_" in f"{path.stem}_":
        return Planes(path, plane=image.plane, frame=Frame(bounds=frame.bounds))
    if not (is_drawn or is_picture(path)):
        with reading_file(path), open_stacks(path) as stacks:
            if (frame.position is None) == (len(stacks) == 1):
                own = stacks[min(frame.position or 1, len(stacks)) - 1]
                if own.time_count == frame.time_count:
                    return Planes(path, plane=image.plane, frame=frame)
                if (own.time_count, own.depth) == (1, frame.time_count):  # Its axis has no name.
                    return Planes(path, plane=frame.time, frame=frame)
    raise InputError(
        f"{path} lacks the time points or positions of {image.name}. Give a mask with them all, "
        f"or put its own one in its name, as in {Path(image.name).stem}{moment}_label{path.suffix}."
    )


def _times(stack: Stack) -> Sequence[str]:
    """From the first. Without rising time stamps, they are counted."""
    if stack.time_count == 1:
        return ()
    seconds = np.array(stack.seconds(), float)
    if len(seconds) != stack.time_count or not np.diff(seconds).min() > 0:
        return [f"frame {time}" for time in range(1, stack.time_count + 1)]
    unit = next((own for own in ("h", "min") if np.ptp(seconds) >= 3 * UNIT_SECONDS[own]), "s")
    return [f"{(own - seconds[0]) / UNIT_SECONDS[unit]:.6g} {unit}" for own in seconds]
