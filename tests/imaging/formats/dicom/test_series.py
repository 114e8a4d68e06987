import shutil

import imagecodecs
import numpy as np
import pydicom
import pytest
import SimpleITK as sitk
from dicoms import AXES, change, save_series
from hypothesis import given
from hypothesis import strategies as st
from pydicom import uid
from scans import small_pair
from scipy.spatial.transform import Rotation

from oncoseg.imaging.errors import InputError
from oncoseg.imaging.formats.dicom.index import find_series
from oncoseg.imaging.formats.scans import as_stored, read_scan
from oncoseg.imaging.geometry import LPS_TO_RAS, affine_of

VOXELS = small_pair(0, (14, 13, 13))[0][..., 4:9]
TILTED = AXES @ np.array([[1, 0, 0], [0, 0.94, -0.342], [0, 0, 1]])


@given(st.integers(0, 1000))
def test_an_oblique_series_lies_where_itk_puts_it(tmp_path_factory, seed):
    folder = tmp_path_factory.mktemp("s")
    save_series(folder, VOXELS, AXES @ Rotation.random(rng=seed).as_matrix())
    voxels, affine = as_stored(read_scan(folder).tensor)
    np.testing.assert_array_equal(voxels, VOXELS)
    image = sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(folder)))
    corner = image.TransformIndexToPhysicalPoint((13, 12, 4))
    np.testing.assert_allclose((LPS_TO_RAS @ affine @ (13, 12, 4, 1))[:3], corner, atol=1e-2)


def test_a_tilted_gantry_gives_a_sheared_grid(tmp_path):
    save_series(tmp_path, VOXELS, TILTED)
    np.testing.assert_allclose(
        (LPS_TO_RAS @ affine_of(read_scan(tmp_path).tensor))[:3, :3], TILTED.T, atol=1e-4
    )


@pytest.mark.parametrize(
    "form", ["rle", "jpeg-ls", "jpeg", "jpeg2000", "bare", "copies", "spread", "enhanced"]
)
def test_every_form_of_export_reads_the_same(tmp_path, form):
    files = save_series(tmp_path / "a", VOXELS)
    expected = read_scan(tmp_path)
    for number, file in enumerate(files):
        dataset = pydicom.dcmread(file)
        if form in ("rle", "jpeg-ls"):
            dataset.compress(uid.RLELossless if form == "rle" else uid.JPEGLSLossless)
            dataset.save_as(file)
        elif form.startswith("jpeg"):
            encode = {"jpeg": _lossless_jpeg, "jpeg2000": _jpeg_2000}[form]
            dataset.file_meta.TransferSyntaxUID, frame = encode(dataset.pixel_array)
            dataset.PixelData = pydicom.encaps.encapsulate([frame])
            dataset["PixelData"].VR = "OB"
            dataset.save_as(file)
        elif form == "bare":
            del dataset.file_meta
            dataset.preamble = None
            pydicom.dcmwrite(
                file.with_suffix(".DCM"),
                dataset,
                implicit_vr=True,
                force_encoding=True,
                little_endian=True,
            )
            file.unlink()
        elif form == "copies":
            shutil.copy(file, f"{file} (1)")
        elif form == "spread":
            (tmp_path / "a" / str(number // 2)).mkdir(exist_ok=True)
            file.rename(tmp_path / "a" / str(number // 2) / file.name)
    if form == "enhanced":
        _as_one_file(files[::-1])
    scan = read_scan(tmp_path)
    np.testing.assert_array_equal(scan.voxels, VOXELS)
    np.testing.assert_allclose(affine_of(scan.tensor), affine_of(expected.tensor))


def _lossless_jpeg(pixels):
    return uid.JPEGLosslessSV1, imagecodecs.jpeg8_encode(pixels, lossless=True, bitspersample=16)


def _jpeg_2000(pixels):
    return uid.JPEG2000Lossless, imagecodecs.jpeg2k_encode(pixels, codecformat="J2K")


def _as_one_file(files):
    slices = [pydicom.dcmread(file) for file in files]
    whole = slices[0]
    groups = []
    for own in slices:
        place, scale, group = (pydicom.Dataset() for _ in range(3))
        place.ImagePositionPatient = own.ImagePositionPatient
        scale.RescaleSlope, scale.RescaleIntercept = 1, own.RescaleIntercept
        group.PlanePositionSequence, group.PixelValueTransformationSequence = [place], [scale]
        groups.append(group)
    whole.set_pixel_data(np.stack([own.pixel_array for own in slices]), "MONOCHROME2", 16)
    whole.PerFrameFunctionalGroupsSequence = groups
    del whole.ImagePositionPatient, whole.RescaleIntercept
    for file in files:
        file.unlink()
    whole.save_as(files[0])


def test_what_is_no_ct_volume_is_told_apart(tmp_path):
    files = save_series(tmp_path, VOXELS)
    change(files[0], tmp_path / "scout", ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"])
    change(files[0], tmp_path / "dose", Modality="RTDOSE", SeriesInstanceUID="1.2")
    change(files[0], tmp_path / "report", ImagePositionPatient=None, SeriesInstanceUID="1.3")
    change(files[0], tmp_path / "key", ImageOrientationPatient=[0, 1, 0, 0, 0, -1])
    (tmp_path / "Thumbs.db").write_bytes(bytes(999))
    assert sorted(series.skipped for series in find_series(sorted(tmp_path.iterdir()))) == [
        *("", "RTDOSE, not CT", "a picture or a report", "a scout", "a single slice")
    ]
    np.testing.assert_array_equal(read_scan(tmp_path).voxels, VOXELS)


@pytest.mark.parametrize(
    ("harm", "message"),
    [
        (lambda files: change(files[1], RescaleType="MGML"), "not in HU: its RescaleType is MGML"),
        (lambda files: change(files[1], f"{files[1]}b", SOPInstanceUID="1.2"), "duplicate slices"),
        (lambda files: files[0].write_bytes(files[0].read_bytes()[:-50]), "cannot be read"),
        (lambda files: files[0].write_bytes(files[0].read_bytes()[:400]), "cannot be read"),
        (lambda files: [change(f, Rows=60000, Columns=60000) for f in files], "the limit is"),
        (lambda files: save_series(files[0].parent, VOXELS, seed=1), "2 CT volumes"),
    ],
)
def test_a_series_that_is_not_whole_is_refused_by_name(tmp_path, harm, message):
    harm(save_series(tmp_path, VOXELS))
    with pytest.raises(InputError, match=message):
        read_scan(tmp_path)


def test_padding_with_a_huge_value_is_air(tmp_path):
    voxels = VOXELS[..., [0, 1, 2]].astype(int)
    voxels[0, 0, 0] = 63536 - 1024
    for file in save_series(tmp_path, voxels):
        dataset = pydicom.dcmread(file)
        dataset.add_new("PixelPaddingValue", "US", 63536)
        dataset.save_as(file)
    assert read_scan(tmp_path).voxels[0, 0, 0] == -1000


RAMP = np.indices((14, 13, 12)).T.dot([3, 5, 40]).T


@pytest.mark.parametrize("decimals", [1, 2])
def test_rounded_positions_give_the_slices_as_they_are(tmp_path, decimals):
    for file in save_series(tmp_path, RAMP, np.diag([0.8, 1.1, 0.625]), (0, 0, -100.02)):
        place = np.round(pydicom.dcmread(file).ImagePositionPatient, decimals)
        change(file, ImagePositionPatient=place.tolist())
    scan = read_scan(tmp_path)
    np.testing.assert_array_equal(scan.voxels, RAMP)
    assert not scan.notes


def test_a_gap_is_interpolated_and_flagged(tmp_path):
    files = save_series(tmp_path, RAMP)
    for index in (3, 7, 8):
        files[index].unlink()
    scan = read_scan(tmp_path)
    np.testing.assert_array_equal(scan.voxels, RAMP)
    assert "3 to 9 mm apart" in scan.notes[0]


def test_a_change_of_pixel_size_leaves_one_volume(tmp_path):
    for file in save_series(tmp_path, RAMP)[6:]:
        change(file, PixelSpacing=[2.2, 1.6])
    voxels = read_scan(tmp_path).voxels
    np.testing.assert_array_equal(voxels[..., :6], RAMP[..., :6])
    np.testing.assert_array_equal(voxels[::2, ::2, 6:], RAMP[:7, :7, 6:])
