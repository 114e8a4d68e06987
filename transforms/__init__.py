"""MONAI dictionary transforms for CT. Each works in any `monai.transforms.Compose`."""

from oncoseg.transforms.ct.augmentation import RandShiftHUd
from oncoseg.transforms.ct.body import OutlineBodyd
from oncoseg.transforms.ct.grid_cuboids import GridCuboidsd
from oncoseg.transforms.ct.intensity import ScaleHUd
from oncoseg.transforms.ct.marked_lesions import FindMarksd, LogitsToLesionsd, RandMarkedCubed
from oncoseg.transforms.ct.masks import LogitsToMaskd
from oncoseg.transforms.ct.random_cuboids import RandCuboidd
from oncoseg.transforms.ct.resampling import ResampleScand
from oncoseg.transforms.ct.sites import FindSitesd
from oncoseg.transforms.ct.slices import SelectSlicesd
from oncoseg.transforms.loading import LoadScand
