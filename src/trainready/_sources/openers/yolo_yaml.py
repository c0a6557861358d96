"""Lists the dataset that a YOLO yaml describes, when the yaml itself is given as `data`."""

import os
from pathlib import Path

from trainready._errors import DataError
from trainready._findings import raise_stops
from trainready._sources.annotations.yolo_config import read_configs
from trainready._sources.listing import Entries, Entry, Listing, list_files
from trainready._sources.vocabulary import extension


def list_from_yaml(file: Path) -> Listing:
    """The smallest folder that holds all its images and labels, with no other yaml in it."""
    configs, notes = read_configs(list_files(str(file)))
    raise_stops(notes)
    if not configs or not configs[0].splits:
        raise DataError(f"{file} names no train or val, as a YOLO dataset's yaml does. Point data at the images.")
    # Ultralytics looks a relative `path` up in the working folder, and then in its folder `datasets`.
    given = configs[0].path or ""
    homes = (file.parent / given, Path(given).absolute(), file.parent / "datasets" / given)
    home = next((home.resolve() for home in homes if home.is_dir()), file.parent.resolve())
    entries = (home / entry for entries in configs[0].splits.values() for entry in entries)
    places = [Path(os.path.abspath(entry)) for entry in entries if entry.exists()]
    is_all_outside = places and not any(place.is_relative_to(home) for place in places)
    folders = [place if place.is_dir() else place.parent for place in places] + ([] if is_all_outside else [home])
    # The labels lie beside the last folder that is called `images`.
    above = (folder.parent for place in places for folder in (place, *place.parents) if folder.name == "images")
    root = Path(os.path.commonpath([*folders, *(folder for folder in above if (folder / "labels").is_dir())]))
    listing = list_files(str(root))
    name = file.resolve().relative_to(root).as_posix() if file.resolve().is_relative_to(root) else file.name
    others = [entry for entry in listing.others if extension(entry.name) not in (".yaml", ".yml")]
    listing.others = Entries([*others, Entry(name, file.stat().st_size, file.stat().st_mtime_ns)]).sorted()
    listing.elsewhere[name] = file
    return listing
