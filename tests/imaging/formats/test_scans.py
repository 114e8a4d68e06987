import itertools

import itk
import nibabel
import nrrd
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from monai.transforms import Compose, Orientationd
from scans import save, small_pair
from scipy.spatial.transform import Rotation

from oncoseg.imaging.errors import InputError
from oncoseg.imaging.formats.scans import as_stored, read_scan
from oncoseg.imaging.formats.volumes import made_by, write_volume
from oncoseg.imaging.geometry import LPS_TO_RAS, affine_of
from oncoseg.transforms.loading import LoadScand

ORIENTATIONS = [
    "".join(letters)
    for axes in itertools.permutations(("LR", "PA", "SI"))
    for letters in itertools.product(*axes)
]
SUFFIXES = (".nrrd", ".nii.gz", ".mha")


@given(st.sampled_from(ORIENTATIONS), st.sampled_from(SUFFIXES))
def test_any_storage_reads_the_same(tmp_path_factory, orientation, suffix):
    voxels = small_pair(0, (13, 14, 15))[0]
    path = tmp_path_factory.mktemp("s") / f"a{suffix}"
    scan = read_scan(save(path, voxels, (1, 2, 3), (5, -7, 9), orientation))
    np.testing.assert_array_equal(scan.voxels, voxels)
    expected = [[-1, 0, 0, -5], [0, -2, 0, 7], [0, 0, 3, 9], [0, 0, 0, 1]]
    np.testing.assert_allclose(affine_of(scan.tensor), expected, atol=1e-4)


@given(st.integers(0, 1000), st.sampled_from((".nrrd", ".nii.gz")))
def test_itk_finds_what_we_write_on_the_inputs_own_grid(tmp_path_factory, seed, suffix):
    folder, voxels = tmp_path_factory.mktemp("s"), small_pair(seed, (13, 14, 15))[0]
    axes = Rotation.random(rng=seed).as_matrix() * (0.7, 1.1, 3 if seed % 2 else -3)
    header = {
        "space": "left-posterior-superior",
        "space directions": axes.T,
        "space origin": [1, 2, 3],
    }
    nrrd.write(str(folder / "in.nrrd"), voxels, header)
    write_volume(folder / f"out{suffix}", *as_stored(read_scan(folder / "in.nrrd").tensor))
    before, after = (itk.imread(str(folder / name)) for name in ("in.nrrd", f"out{suffix}"))
    np.testing.assert_array_equal(np.asarray(after), np.asarray(before))
    for key in ("origin", "spacing", "direction"):
        np.testing.assert_allclose(after[key], before[key], atol=1e-4)


@pytest.mark.parametrize("encoding", ["gzip", "bzip2"])
@pytest.mark.parametrize(
    ("space", "signs"),
    [
        ("LPS", (1, 1, 1)),
        ("left-anterior-superior", (1, -1, 1)),
        ("right-anterior-superior", (-1, -1, 1)),
    ],
)
def test_nrrd_spaces_that_monai_misplaces(tmp_path, space, signs, encoding):
    header = {
        "space": space,
        "space directions": np.diag(signs) * 2.0,
        "space origin": np.multiply(signs, (10.0, 20, 30)),
        "encoding": encoding,
    }
    voxels = small_pair(0)[0]
    nrrd.write(str(tmp_path / "a.nrrd"), voxels, header)
    scan = read_scan(tmp_path / "a.nrrd")
    np.testing.assert_array_equal(scan.voxels, voxels)
    np.testing.assert_allclose(
        (LPS_TO_RAS @ affine_of(scan.tensor))[:3], np.c_[2 * np.eye(3), (10, 20, 30)]
    )


def test_nifti_2_with_a_slope_and_nan(tmp_path):
    nifti = nibabel.Nifti2Image(np.array([[[[1.0], [np.nan]]] * 2] * 2, np.float32), LPS_TO_RAS)
    nifti.header.set_slope_inter(2, -1024)
    nifti.to_filename(tmp_path / "a.nii")
    assert read_scan(tmp_path / "a.nii").voxels[0, 0].tolist() == [-1022, -1000]


@pytest.mark.parametrize("suffix", [".nrrd", ".nii", ".nii.gz", ".mha"])
@pytest.mark.parametrize("share", [0, 0.6, 0.97])
@pytest.mark.parametrize("compressed", [False, True])
def test_a_truncated_file_is_refused(tmp_path, suffix, share, compressed):
    path = tmp_path / f"a{suffix}"
    itk.imwrite(itk.image_from_array(small_pair(0)[0]), str(path), compression=compressed)
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * share)])
    with pytest.raises(InputError, match=f"a{suffix} cannot be read"):
        read_scan(path)


def test_monais_own_transforms_can_follow(tmp_path):
    voxels, mask = small_pair(0)
    paths = {"image": save(tmp_path / "a.nrrd", voxels), "label": save(tmp_path / "m.nrrd", mask)}
    data = Compose([LoadScand(), Orientationd(["image", "label"], "RAS")])(paths)
    assert torch.equal(data["label"][0], torch.from_numpy(mask[::-1, ::-1].astype(np.int16)))


@pytest.mark.parametrize("suffix", [".nrrd", ".nii.gz"])
def test_an_edit_is_noticed_even_if_the_header_is_kept(tmp_path, suffix):
    path = tmp_path / f"m{suffix}"
    write_volume(path, small_pair(0)[1], np.eye(4))
    assert made_by(path)
    edited = itk.imread(str(path))
    edited.SetPixel((0, 0, 0), 1)
    itk.imwrite(edited, str(path))
    assert not made_by(path)
