"""Detection of sidecar files: the files in an image directory that are not images of a specimen."""

import filecmp
import re
from collections.abc import Collection, Sequence
from pathlib import Path

from ..image.stack import Stack

# Image formats with no reader. Some have text headers, so their contents don't identify them.
UNSUPPORTED_IMAGE_SUFFIXES = frozenset(
    """.al3d .am .bif .cif .dm3 .dm4 .dv .ets .flex .gipl .h5 .hdf5 .hdr .ics .ids .im3 .img .ipl .jp2 .klb .lei .liff
    .mat .mgz .mnc .mrc .mrxs .msr .mvd2 .nd .ndpi .npy .npz .obf .par .pic .pgm .ppm .r3d .raw .rec .sbx .scn .sdt
    .sif .sld .sldy .spe .stk .svs .tdms .v3dpbd .v3draw .vms .vsi .vtk .vti .zvi""".split()  # noqa: SIM905
)
# Documents, tables, tracings, models, movies, code, settings and temporary files.
SIDECAR_FILE_SUFFIXES = frozenset(
    """.ai .avi .bak .cfg .csv .czexp .czmbi .czsh .db .dll .doc .docx .ds_store .env .eps .eswc .exe .fig .graphml .htm
    .html .ijm .ini .ipynb .json .key .lifext .lnk .lock .log .lut .m .md .mdb .mov .mp4 .numbers .obj .odp .ods .odt
    .ome .pages .partial .pdf .ply .ppt .pptx .prism .pt .pth .pty .py .pyc .pzf .pzfx .r .rdata .rds .roi .rtf
    .safetensors .sqlite .stl .svg .swc .tmp .traces .tsv .txt .url .xls .xlsb .xlsm .xlsx .xml .xsl .yaml
    .yml""".split()  # noqa: SIM905
)
SIDECAR_FILE_NAME = re.compile(r"thumb|preview|overview|snap|screenshot|roiset|(?<![a-z])(?:icon|logo|photo)")
# Narrower, since these apply to readable images: Zeiss names 2D acquisitions "Snap", and a thumb may be the specimen.
PREVIEW_NAME = re.compile(r"thumbnail|preview|screenshot")
THUMBNAIL_MARKER = re.compile(r"[ _.-]thumb(?![a-z])")
COPY_MARKER = re.compile(r"(?: ?\(\d+\)|(?: -)? [Cc]opy(?: \d+| \(\d+\))?)$")  # as file managers and browsers append it
SIDECAR_DIRECTORY_NAMES = frozenset(["$recycle.bin", "@eadir", "__pycache__", "system volume information"])
TEXT_SAMPLE_BYTES = 4096


def is_sidecar_file(path: Path, image_names: Collection[str]) -> bool:
    """Return whether the file at `path`, whose format is unknown, is a sidecar file rather than a specimen image.

    Parameters
    ----------
    path : Path
        The file.
    image_names : collection of str
        The lowercase names, with and without suffixes, of the readable images in its directory. A file that shares
        one is their metadata, preview or unconverted original.
    """
    suffix = path.suffix.lower()
    stem = path.stem.lower()
    if suffix in SIDECAR_FILE_SUFFIXES or stem in image_names:
        return True
    if suffix in UNSUPPORTED_IMAGE_SUFFIXES:
        return False
    if SIDECAR_FILE_NAME.search(stem):
        return True
    with path.open("rb") as file:
        leading_bytes = file.read(TEXT_SAMPLE_BYTES)
    return not re.search(rb"[\x00-\x08]", leading_bytes)


def remove_previews(stacks: Sequence[Stack], other_names: Collection[str]) -> list[Stack]:
    """Remove the 2D images that are named as previews, or that are PNG versions or duplicates of other images.

    `other_names` lists the directory's images that are not in `stacks`. If the directory contains only
    previews, none is removed.
    """

    def is_png(stack: Stack) -> bool:
        return stack.path is not None and stack.path.suffix.lower() == ".png"

    original_names = {stack.name.casefold() for stack in stacks if not is_png(stack)}
    original_names.update(name.casefold() for name in other_names)

    def is_preview(stack: Stack) -> bool:
        name = stack.name.casefold()
        original_name, marker_count = THUMBNAIL_MARKER.subn("", name)
        is_copy = original_name in original_names and (marker_count > 0 or is_png(stack))
        is_plane_file = stack.shape[0] == stack.times == len(stack.tiles) == 1 and "/" not in name
        return is_plane_file and (is_copy or bool(PREVIEW_NAME.search(name)) or _is_duplicate(stack.path))

    remaining_stacks = [stack for stack in stacks if not is_preview(stack)]
    return remaining_stacks if remaining_stacks or other_names else list(stacks)


def _is_duplicate(path: Path | None) -> bool:
    """Return whether `path` is named as a copy, such as "img_003 (1).tif", and has the bytes of its original."""
    if path is None:
        return False
    original_path = path.with_name(COPY_MARKER.sub("", path.stem) + path.suffix)
    return original_path != path and original_path.is_file() and filecmp.cmp(path, original_path, shallow=False)


def is_sidecar_directory(path: Path) -> bool:
    """Return whether a directory belongs to the operating system, or contains a microscope's previews and metadata."""
    name = path.name.lower()
    if name == "references":  # Bruker
        return any(path.parent.glob("*.env"))
    if name == "metadata":  # Leica
        return any(path.glob("*.x[ml][li]*"))
    return name in SIDECAR_DIRECTORY_NAMES
