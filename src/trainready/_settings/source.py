"""Settings that say how to read the source."""

from typing import Literal

from pydantic import Field, PositiveFloat, PositiveInt

from trainready._settings.fields import Group, Many, PathText
from trainready._settings.pixels import Alpha, Bands, SampleRange

Question = Literal["splits", "labels", "masks", "subsets", "archives", "minus_one", "spellings"]
BoxFormat = Literal[
    "xywh", "xyxy", "cxcywh", "yxyx", "xywh_relative", "xyxy_relative", "cxcywh_relative", "yxyx_relative"
]


class SourceSettings(Group):
    """Reading the source."""

    read_as: dict[Question, str] = Field(default={})
    """Which reading is right where several fit, such as `{labels: inner_folders}`. A doubt gives the words."""
    subset: str | None = None
    """Which Hub configuration to read, when the source holds several."""
    splits: dict[str, Many[str]] | None = None
    """Split names with the globs of their files, relative to `data`, in place of the guess. Beside loose images, a
    list such as `meta/train.txt` stands for the images that it names."""
    split_column: str | None = None
    """The column that gives each image's split, in place of the guess; `none` to use no column."""
    layout: str | None = None
    """A pattern for the paths of loose images, in place of the guess: `"{split}/*/{label}/*"`."""
    label_table: Many[PathText] = ()
    """The tables that label loose images, in place of the guess; `none` to read no table."""
    annotation_files: Many[str] = ()
    """Globs of the files that hold the boxes of loose images, relative to `data`, in place of the guess; `none` to
    read no such file."""
    box_format: BoxFormat | None = None
    """The convention of the boxes, in a column or in files beside the images, in place of the guess. `_relative`
    means shares of the image's sides."""
    exclude: Many[str] = ()
    """Globs of files and folders to leave out, relative to `data`. One without a slash matches at any depth."""
    image_column: str | None = None
    """The column of images, or of their file names in a table, in place of the guess."""
    label_column: str | None = None
    """The column of labels, in place of the guess; `none` for no labels."""
    missing_label: int | str | None = -1
    """The label that means no label; `none` if every value is a class."""
    image_root: PathText | None = None
    """A folder in which image paths may be followed, besides the dataset's own."""
    integer_range: SampleRange | None = None
    """The values that become black and white in images of over 8 bits, such as `[0, 4095]`; from the data if unset."""
    float_range: SampleRange | None = None
    """The same for floating-point images."""
    bands: Bands | None = None
    """What to keep of an image with further bands or pages: `first` for the first page's colour, or up to three band
    numbers, counted from 1 through all pages, such as `[4, 3, 2]`."""
    alpha: Alpha | None = None
    """What an alpha channel is, in place of the guess: transparency, to be laid over that colour, or a `band`."""
    skip_damaged: bool = False
    """Count the rows that a damaged page or archive takes with it as `corrupt`, and go on."""
    max_image_pixels: PositiveInt = 450_000_000
    """An image with more pixels is `too_large`, and is never decoded."""
    max_image_mb: PositiveFloat = 1024
    """An image of more MiB is `too_large`, and is never decoded."""
    part_mb: PositiveFloat = 512
    """The most MiB of source that one `scan` job takes, unless a single row group is larger."""
