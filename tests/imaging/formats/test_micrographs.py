import zlib

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps
from scipy import ndimage

from oncoseg.imaging.errors import InputError
from oncoseg.imaging.formats.micrographs.image_files import made_by, write_pixels
from oncoseg.imaging.formats.micrographs.images import read_image
from oncoseg.imaging.formats.micrographs.masks import read_image_mask
from oncoseg.imaging.formats.planes import Planes
from oncoseg.imaging.geometry import pixels_of
from oncoseg.imaging.measurements.objects import measure_objects

DEEP = np.random.default_rng(0).integers(0, 2**16, (30, 40, 3), np.uint16)
COLOUR = (DEEP >> 8).astype(np.uint8)
NUMBERS = np.zeros((30, 40), np.uint8)
NUMBERS[5:15, 5:15], NUMBERS[5:15, 15:25], NUMBERS[20:28, 30:38] = 1, 2, 3


def png(path, pixels):
    path.write_bytes(imagecodecs.png_encode(np.ascontiguousarray(pixels)))


def planar(path, pixels):
    tifffile.imwrite(path, np.moveaxis(pixels, 2, 0), photometric="rgb", planarconfig="separate")


def with_alpha(path, pixels):
    Image.fromarray(pixels).convert("RGBA").save(path)


def turned_by_exif(path, pixels):
    exif = Image.Exif()
    exif[274] = 6
    Image.fromarray(np.rot90(pixels)).save(path, exif=exif)


@pytest.mark.parametrize(
    ("name", "write", "pixels"),
    [
        ("a.png", png, DEEP),
        ("a.png", png, DEEP[..., :1]),
        ("a.PNG", with_alpha, COLOUR),
        ("a.png", turned_by_exif, COLOUR),
        ("a.tif", planar, DEEP),
        ("a.tif", with_alpha, COLOUR),
        ("a.tiff", lambda path, p: tifffile.imwrite(path, p, compression="lzw"), COLOUR),
        ("a.tif", lambda path, p: tifffile.imwrite(path, p[..., 0], byteorder=">"), DEEP[..., :1]),
        ("a.png", lambda path, p: png(path, p.repeat(3, axis=2)), COLOUR[..., :1]),
    ],
)
def test_every_form_gives_its_own_pixels(tmp_path, name, write, pixels):
    write(tmp_path / name, pixels)
    image = read_image(tmp_path / name)
    assert image.tensor.shape == (pixels.shape[2], 40, 30)
    np.testing.assert_array_equal(pixels_of(image.tensor), pixels)


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
def test_a_palette_gives_colours_to_an_image_and_indices_to_a_mask(tmp_path, name):
    picture = Image.fromarray(NUMBERS)
    picture.putpalette([9, 9, 9, 200, 0, 0, 0, 200, 0, 0, 0, 200])
    picture.save(tmp_path / name)
    image = read_image(tmp_path / name)
    assert pixels_of(image.tensor)[10, 20].argmax() == 1
    mask = read_image_mask(tmp_path / name, image, instances=False)
    np.testing.assert_array_equal(pixels_of(mask.mask)[..., 0], NUMBERS)


@pytest.mark.parametrize(
    ("tags", "expected"),
    [
        ({"imagej": True, "resolution": (2, 4), "metadata": {"unit": "um"}}, (0.5, 0.25)),
        ({"ome": True, "metadata": {"PhysicalSizeX": 0.3, "PhysicalSizeY": 0.4}}, (0.3, 0.4)),
        ({"resolution": (20000, 20000), "resolutionunit": "CENTIMETER"}, (0.5, 0.5)),
        ({"resolution": (300, 300), "resolutionunit": "INCH"}, None),
        ({"imagej": True, "resolution": (72, 72), "metadata": {"unit": "inch"}}, None),
        ({}, None),
    ],
)
def test_a_pixel_size_is_taken_but_a_print_resolution_is_not(tmp_path, tags, expected):
    tifffile.imwrite(tmp_path / "a.tif", DEEP[..., 0], **tags)
    assert read_image(tmp_path / "a.tif").pixel_size_um == pytest.approx(expected)


@pytest.fixture
def image(tmp_path):
    png(tmp_path / "image.png", COLOUR)
    return read_image(tmp_path / "image.png")


@pytest.mark.parametrize(
    ("name", "pixels", "count"),
    [
        ("m.png", NUMBERS, 3),
        ("m.png", NUMBERS * 85, 3),
        ("m.png", np.array([[0, 0, 0], [9, 0, 0], [0, 9, 0], [0, 0, 9]], np.uint8)[NUMBERS], 3),
        ("m.tif", NUMBERS.astype(np.float32) * 1000, 3),
        ("m.png", NUMBERS > 0, 2),
        ("m.png", (NUMBERS > 0) * np.uint8(255), 2),
        ("m.png", ndimage.gaussian_filter((NUMBERS > 0) * 255.0, 0.5).astype(np.uint8), 2),
        ("m.jpg", (NUMBERS > 0) * np.uint8(255), 2),
    ],
)
def test_masks_as_people_save_them(tmp_path, image, name, pixels, count):
    Image.fromarray(pixels).save(tmp_path / name)
    mask = read_image_mask(tmp_path / name, image, instances=True)
    np.testing.assert_array_equal(pixels_of(mask.mask)[..., 0], NUMBERS > 0)
    assert mask.instance_map().max() == count


@pytest.mark.parametrize("colour", [(0, 0, 0), (255, 0, 0)])
def test_a_mask_painted_on_a_clear_layer(tmp_path, image, colour):
    painted = np.where(NUMBERS[..., None] > 0, [*colour, 255], [255, 255, 255, 0])
    png(tmp_path / "m.png", painted.astype(np.uint8))
    mask = read_image_mask(tmp_path / "m.png", image, instances=False)
    np.testing.assert_array_equal(pixels_of(mask.mask)[..., 0], NUMBERS > 0)


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.tif"])
def test_all_eight_orientations(tmp_path, name):
    for orientation in range(1, 9):
        exif = Image.Exif()
        exif[274] = orientation
        Image.fromarray(COLOUR).save(tmp_path / name, exif=exif)
        with Image.open(tmp_path / name) as picture:
            upright = np.array(ImageOps.exif_transpose(picture))
        np.testing.assert_array_equal(pixels_of(read_image(tmp_path / name).tensor), upright)


def page_by_page(path, planes):
    for plane in planes:
        tifffile.imwrite(path, plane, append=True)


@pytest.mark.parametrize(
    "write",
    [
        page_by_page,
        lambda path, planes: tifffile.imwrite(
            path, planes, photometric="minisblack", metadata=None
        ),
        lambda path, planes: tifffile.imwrite(path, planes, imagej=True, metadata={"axes": "ZYX"}),
        lambda path, planes: tifffile.imwrite(path, planes, ome=True, metadata={"axes": "ZYX"}),
    ],
)
def test_a_stack_needs_a_plane(tmp_path, write):
    write(path := tmp_path / "a.tif", np.moveaxis(DEEP, 2, 0))
    for plane in (None, 4):
        with pytest.raises(InputError, match="one of 1 to 3 with --plane"):
            read_image(Planes(path, plane=plane))
    for plane, expected in ((2, DEEP[..., 1]), ("max", DEEP.max(axis=2))):
        np.testing.assert_array_equal(
            pixels_of(read_image(Planes(path, plane=plane)).tensor)[..., 0], expected
        )


@pytest.mark.parametrize("side", [31_000, 100_000])
def test_a_boastful_png_is_refused(tmp_path, side):
    whole = imagecodecs.png_encode(DEEP)
    header = whole[12:16] + side.to_bytes(4) * 2 + whole[24:29]
    (tmp_path / "a.png").write_bytes(
        whole[:12] + header + zlib.crc32(header).to_bytes(4) + whole[33:]
    )
    with pytest.raises(InputError, match="limit"):
        read_image(tmp_path / "a.png")


def test_a_thumbnail_is_no_plane(tmp_path):
    page_by_page(tmp_path / "a.tif", [COLOUR[::4, ::4], COLOUR])
    np.testing.assert_array_equal(pixels_of(read_image(tmp_path / "a.tif").tensor), COLOUR)


@pytest.mark.parametrize("options", [{}, {"compression": "lzw"}, {"tile": (16, 16)}])
def test_a_cut_or_boastful_tiff_is_refused(tmp_path, options):
    tifffile.imwrite(path := tmp_path / "a.tif", COLOUR, metadata=None, **options)
    whole = path.read_bytes()
    path.write_bytes(whole[:-500])
    with pytest.raises(InputError, match="cannot be read"):
        read_image(path)
    path.write_bytes(whole)
    with tifffile.TiffFile(path, mode="r+") as file:
        for tag in ("ImageWidth", "ImageLength"):
            file.pages[0].tags[tag].overwrite(60000)
    with pytest.raises(InputError, match="the limit is"):
        read_image(path)


def test_a_corrected_mask_keeps_the_numbers_beside_it(tmp_path, image):
    corrected = NUMBERS > 0
    corrected[20:], corrected[15:17, 5:14], corrected[0:2, 30:] = False, True, True
    write_pixels(tmp_path / "a_instances.tif", NUMBERS)
    Image.fromarray(corrected).save(tmp_path / "a_seg.png")
    numbers = read_image_mask(tmp_path / "a_seg.png", image, instances=True).instance_map()
    assert np.bincount(numbers.ravel())[1:].tolist() == [118, 100, 20]


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
def test_an_edit_is_noticed(tmp_path, name):
    write_pixels(tmp_path / name, NUMBERS)
    assert made_by(tmp_path / name)
    picture = Image.open(tmp_path / name)
    picture.load()
    picture.putpixel((0, 0), 1)
    picture.save(tmp_path / name)
    assert not made_by(tmp_path / name)


def test_what_cannot_be_used_is_refused_by_name(tmp_path, image):
    tifffile.imwrite(
        tmp_path / "stack.tif", np.zeros((3, 8, 8), np.uint8), imagej=True, metadata={"axes": "ZYX"}
    )
    (tmp_path / "cut.png").write_bytes((tmp_path / "image.png").read_bytes()[:900])
    png(tmp_path / "small.png", NUMBERS[1:])
    with pytest.raises(InputError, match=r"stack\.tif holds several planes"):
        read_image(tmp_path / "stack.tif")
    with pytest.raises(InputError, match=r"cut\.png cannot be read"):
        read_image(tmp_path / "cut.png")
    with pytest.raises(InputError, match=r"small\.png is 40 x 29"):
        read_image_mask(tmp_path / "small.png", image, instances=True)


def test_real_masks_with_grey_edges_are_black_and_white(real_data):
    for path in sorted(real_data.glob("colorectal/*/label/*.png")):
        mask = read_image_mask(path, read_image(path), instances=False)
        np.testing.assert_array_equal(
            pixels_of(mask.mask)[..., 0], np.array(Image.open(path)) > 127
        )


RAMP = np.arange(256)
TABLES = {
    "grey": [RAMP] * 3,
    "inverted": [RAMP[::-1]] * 3,
    "blue": [0 * RAMP, 0 * RAMP, RAMP],
    "hot": [np.clip(3 * RAMP - 255 * n, 0, 255) for n in range(3)],
    "hilo": np.c_[[0, 0, 255], np.tile(RAMP[1:-1], (3, 1)), [255, 0, 0]],
}


@pytest.mark.parametrize("table", TABLES)
def test_a_display_table_is_not_the_image(tmp_path, table):
    colours = (np.array(TABLES[table]) * 256).astype(np.uint16)
    tifffile.imwrite(tmp_path / "a.tif", COLOUR[..., 0], imagej=True, colormap=colours)
    np.testing.assert_array_equal(pixels_of(read_image(tmp_path / "a.tif").tensor), COLOUR[..., :1])
    stack, axes = np.moveaxis(COLOUR, 2, 0), {"axes": "CYX", "mode": "composite"}
    tifffile.imwrite(tmp_path / "a.tif", stack, imagej=True, colormap=colours, metadata=axes)
    np.testing.assert_array_equal(pixels_of(read_image(tmp_path / "a.tif").tensor), COLOUR)


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
def test_a_picture_in_indexed_colour_keeps_its_colours(tmp_path, name):
    (picture := Image.fromarray(COLOUR).quantize()).save(tmp_path / name)
    np.testing.assert_array_equal(
        pixels_of(read_image(tmp_path / name).tensor), picture.convert("RGB")
    )


@pytest.mark.parametrize(
    ("count", "options"),
    [(2, {}), (2, {"photometric": "minisblack", "planarconfig": "contig"}), (4, {}), (5, {})],
)
def test_a_last_channel_is_not_taken_for_alpha(tmp_path, count, options):
    pixels = np.dstack([DEEP, DEEP[::-1]])[..., :count]
    tifffile.imwrite(tmp_path / "a.tif", pixels, **options)
    chosen = pixels_of(read_image(Planes(tmp_path / "a.tif", str(count))).tensor)
    np.testing.assert_array_equal(chosen, pixels[..., -1:])
    if count > 3:
        with pytest.raises(InputError, match=f"holds {count} channels"):
            read_image(tmp_path / "a.tif")


def test_two_channels_have_their_own_mean(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", np.full((2, 30, 40), 90, np.uint8), imagej=True)
    Image.fromarray(NUMBERS).save(tmp_path / "m.png")
    mask = read_image_mask(
        tmp_path / "m.png", image := read_image(tmp_path / "a.tif"), instances=True
    )
    assert [row["mean_intensity"] for row in measure_objects(image, mask, {"1": [1]})] == [90] * 3


def ome(images, uuid=""):
    schema = "http://www.openmicroscopy.org/Schemas/OME/2016-06"
    return f'<?xml version="1.0" encoding="UTF-8"?><OME xmlns="{schema}" {uuid}>{images}</OME>'


def ome_image(name, data, size="", names=("",), side=40):
    channels = "".join(f"<Channel ID='Channel:0' {own} SamplesPerPixel='1'/>" for own in names)
    return (
        f'<Image ID="Image:{name}" Name="{name}"><Pixels ID="Pixels:0" DimensionOrder="XYCZT" '
        f'Type="uint16" SizeX="{side}" SizeY="30" SizeZ="1" SizeC="{len(names)}" SizeT="1" {size}>'
        f"{channels}{data}</Pixels></Image>"
    )


def save_ome(path, xml, planes, **options):
    with tifffile.TiffWriter(path, ome=False) as file:
        for number, plane in enumerate(planes):
            file.write(plane, description=None if number else xml, metadata=None, **options)


@pytest.mark.parametrize("compression", [None, "lzw"])
def test_each_file_of_a_linked_set_gives_its_own_position(tmp_path, compression):
    link = '<UUID FileName="{0}.ome.tif">urn:uuid:{0}</UUID>'
    link = f'<TiffData IFD="0" PlaneCount="1">{link}</TiffData>'
    sizes = 'PhysicalSizeX="{0}" PhysicalSizeY="{0}"'
    images = "".join(ome_image(n, link.format(n), sizes.format(n + 1)) for n in range(3))
    for n in range(3):
        xml = ome(images, f'UUID="urn:uuid:{n}"')
        save_ome(tmp_path / f"{n}.ome.tif", xml, [DEEP[..., n]], compression=compression)
    for n in range(3):
        image = read_image(tmp_path / f"{n}.ome.tif")
        np.testing.assert_array_equal(pixels_of(image.tensor)[..., 0], DEEP[..., n])
        assert image.pixel_size_um == (n + 1, n + 1)


@pytest.mark.parametrize(("size", "unit"), [("0.5", "&#181;m"), ("5e-7", "m"), ("500", "nm")])
def test_ome_is_read_as_xml(tmp_path, size, unit):
    sizes = " ".join(f"PhysicalSize{a}='{size}' PhysicalSize{a}Unit='{unit}'" for a in "XY")
    names = ("", "Name='A &amp; B'", "Name='DAPI'")
    images = ome_image("slide", '<TiffData IFD="0" PlaneCount="3"/>', sizes, names)
    images += ome_image("macro image", '<TiffData IFD="3" PlaneCount="1"/>', side=80)
    planes = [*np.moveaxis(DEEP, 2, 0), np.zeros((30, 80), np.uint16)]
    save_ome(tmp_path / "a.ome.tif", ome(images), planes)
    image = read_image(Planes(tmp_path / "a.ome.tif", "a & b"))
    np.testing.assert_array_equal(pixels_of(image.tensor)[..., 0], DEEP[..., 1])
    assert image.pixel_size_um == pytest.approx((0.5, 0.5))


def test_aperio_with_a_decimal_comma(tmp_path):
    description = "Aperio Image Library v12\n40x30|AppMag = 20|MPP = 0,4990"
    tifffile.imwrite(tmp_path / "a.svs", COLOUR, description=description, metadata=None)
    assert read_image(tmp_path / "a.svs").pixel_size_um == (0.499, 0.499)
