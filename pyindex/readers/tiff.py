"""A TIFF may hold previews beside its pictures, and most cameras' raw files are TIFFs too."""

from pathlib import Path

from PIL import Image, ImageOps
from PIL.ExifTags import Base as Tag
from PIL.TiffImagePlugin import PREFIXES, TiffImageFile

RAW_SUFFIXES = {
    *(".3fr", ".arw", ".cr2", ".cr3", ".crw", ".dcr", ".dng", ".erf", ".fff", ".gpr", ".iiq"),
    *(".kdc", ".mef", ".mos", ".mrw", ".nef", ".nrw", ".orf", ".pef", ".raf", ".rw2", ".rwl"),
    *(".sr2", ".srf", ".srw", ".x3f"),
}
SIGNATURES = tuple(PREFIXES)
_PREVIEW_OR_MASK = 0b101  # These are bits of the tag NewSubfileType.


class TolerantTiff(TiffImageFile):
    """Pillow's reader, without its use of tags that do not bear on the pixels."""

    def _setup(self) -> None:
        self.tag_v2.pop(Tag.ResolutionUnit, None)
        if not isinstance(self.info.get("xmp"), bytes):
            self.info.pop("xmp", None)
        # Pillow has no mode for most deep WhiteIsZero pages, so `depth` inverts them all.
        if inverted := is_deep_negative(self):
            self.tag_v2[Tag.PhotometricInterpretation] = 1
        super()._setup()
        if inverted:
            self.tag_v2[Tag.PhotometricInterpretation] = 0

    def load_end(self) -> None:
        ImageOps.exif_transpose(self, in_place=True)


def bits_per_sample(image: Image.Image) -> int | None:
    """Return the depth that a TIFF page declares, or None for another format."""
    if not isinstance(image, TiffImageFile):
        return None
    return int(image.tag_v2.get(Tag.BitsPerSample, (1,))[0])


def is_deep_negative(image: Image.Image) -> bool:
    """Return whether zero is white in a page of over 8 bits. Pillow inverts only the others."""
    return (
        isinstance(image, TiffImageFile)
        and image.tag_v2.get(Tag.PhotometricInterpretation) == 0
        and (bits_per_sample(image) or 0) > 8
    )


def is_preview(image: TiffImageFile) -> bool:
    """Return whether the current page is a smaller copy of another picture, or a mask."""
    kind = image.tag_v2.get(Tag.NewSubfileType)
    return isinstance(kind, int) and bool(kind & _PREVIEW_OR_MASK)


def full_pages(image: TiffImageFile) -> list[int]:
    """Return the numbers of the pages that are not previews. This moves to the last page."""
    pages = []
    for page in range(image.n_frames):
        image.seek(page)
        if not is_preview(image):
            pages.append(page)
    return pages


def may_be_raw(path: Path) -> bool:
    """Return whether a file has a raw file's suffix or a TIFF's signature."""
    with path.open("rb") as file:
        return path.suffix.lower() in RAW_SUFFIXES or file.read(4).startswith(SIGNATURES)


def is_raw(image: TiffImageFile, start: bytes) -> bool:
    """Return whether the file is a DNG, a CR2, or a preview with its picture in a subdirectory."""
    tags = image.tag_v2
    return (
        Tag.DNGVersion in tags
        or start[8:11] == b"CR\x02"
        or (Tag.SubIFDs in tags and is_preview(image))
    )
