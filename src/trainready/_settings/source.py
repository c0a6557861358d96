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
    """Settles an ambiguous layout, such as `{labels: inner_folders}`. The run that stops on one prints the choices."""
    subset: str | None = None
    """Which Hub configuration to read, when the source holds several."""
    splits: dict[str, Many[str]] | None = None
    """Each split's name, with globs of its files relative to `data`. For loose images, a glob may name a list of them,
    such as `meta/train.txt`. Detected if unset."""
    split_column: str | None = None
    """The column that gives each image's split, or `none`. Detected if unset."""
    layout: str | None = None
    """A pattern for the paths of loose images, such as `"{split}/*/{label}/*"`. Detected if unset."""
    label_table: Many[PathText] = ()
    """The tables that label loose images, or `none`. Detected if unset."""
    annotation_files: Many[str] = ()
    """Globs of the files that hold the boxes of loose images, relative to `data`, or `none`. Detected if unset."""
    box_format: BoxFormat | None = None
    """The boxes' coordinates, in a column or in annotation files. `_relative` means from 0 to 1. Detected if unset."""
    exclude: Many[str] = ()
    """Globs of files and folders to leave out, relative to `data`. One without a slash matches at any depth."""
    image_column: str | None = None
    """The column of images, or of their file names in a table. Detected if unset."""
    label_column: str | None = None
    """The column of labels, or `none` for no labels. Detected if unset."""
    missing_label: int | str | None = -1
    """The label value that marks an image as unlabelled; `none` if every value is a class."""
    image_root: PathText | None = None
    """A folder outside the dataset that its image paths may point into."""
    integer_range: SampleRange | None = None
    """The values that become black and white in images of over 8 bits, such as `[0, 4095]`; from the data if unset."""
    float_range: SampleRange | None = None
    """The same for floating-point images."""
    bands: Bands | None = None
    """What to keep of a multi-band or multi-page image: `first` for the first page's colour, or up to three band
    numbers, counted from 1 through all pages, such as `[4, 3, 2]`."""
    alpha: Alpha | None = None
    """The background to put behind transparent pixels, or `band` if the alpha channel is data. Detected if unset."""
    skip_damaged: bool = False
    """Go on past a damaged parquet page or archive, and count its rows as `corrupt`."""
    max_image_pixels: PositiveInt = 450_000_000
    """An image with more pixels is `too_large`, and is never decoded."""
    max_image_mb: PositiveFloat = 1024
    """An image of more MiB is `too_large`, and is never decoded."""
    part_mb: PositiveFloat = 512
    """The most MiB of source that one `scan` job takes, unless a single row group is larger."""
