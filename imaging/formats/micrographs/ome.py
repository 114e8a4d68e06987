"""OME-XML: which of its images a file holds, and their channels, times and pixel sizes."""

from collections.abc import Mapping
from typing import NamedTuple
from xml.etree import ElementTree

from oncoseg.imaging.formats.limits import MAX_FRAMES
from oncoseg.imaging.units import UNIT_SECONDS, UNIT_UM


class OmeImage(NamedTuple):
    name: str
    channels: list[str]
    pixel_size_um: tuple[float, float]  # 0 where it is not given.
    seconds: list[float]  # Of each time point. Likewise.


class Ome:
    """A microscope may write a file for each position, and describe them all in every one."""

    def __init__(self, xml: str, file_name: str) -> None:
        self._root = ElementTree.fromstring(xml)
        images = self._root.findall("{*}Image")
        links = [image.findall("{*}Pixels/{*}TiffData/{*}UUID") for image in images]
        own = [[self._is_own(link, file_name) for link in each] for each in links]
        self.is_linked = not all(map(all, own))
        whole = [image for image, each in zip(images, own, strict=True) if all(each)]
        in_part = [image for image, each in zip(images, own, strict=True) if any(each)]
        self.has_whole_images = bool(whole)
        self.images = [*map(_describe, whole or in_part)]
        for image in images:
            if image not in whole:
                self._root.remove(image)
        for data in self._root.iterfind(".//{*}TiffData"):
            data[:] = []

    def own_xml(self) -> str:
        """Of the images that lie wholly in this file."""
        ElementTree.register_namespace("", self._root.tag[1:].partition("}")[0])
        return ElementTree.tostring(self._root, "unicode")

    def _is_own(self, link: ElementTree.Element, file_name: str) -> bool:
        own = self._root.get("UUID")
        return (link.text or "").strip() == own if own else link.get("FileName") == file_name


def _describe(image: ElementTree.Element) -> OmeImage:
    pixels = image.find("{*}Pixels")
    given = {} if pixels is None else pixels.attrib
    x, y = (_amount(given, f"PhysicalSize{axis}", UNIT_UM, "um") for axis in "XY")
    names = [channel.get("Name", "") for channel in image.iterfind("{*}Pixels/{*}Channel")]
    planes = [own.attrib for own in image.iterfind("{*}Pixels/{*}Plane[@DeltaT]")][::-1]
    stamps = {int(own.get("TheT", 0)): _amount(own, "DeltaT", UNIT_SECONDS, "s") for own in planes}
    if len(stamps) == int(given.get("SizeT", 1)):
        seconds = [stamps[time] for time in sorted(stamps)]
    else:
        step = _amount(given, "TimeIncrement", UNIT_SECONDS, "s")
        seconds = [step * time for time in range(min(int(given.get("SizeT", 1)), MAX_FRAMES))]
    return OmeImage(image.get("Name", ""), names, (x, y), seconds)


def _amount(given: dict[str, str], name: str, units: Mapping[str, float], usual: str) -> float:
    number = float(given.get(name, "0").replace(",", "."))
    return number * units.get(given.get(f"{name}Unit", usual), 0)
