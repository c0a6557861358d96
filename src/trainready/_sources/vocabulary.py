"""The words in the names of files, folders and columns, and what they commonly mean in image datasets."""

import re
import unicodedata
from collections.abc import Sequence


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


# Splits.
SPLIT_WORDS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("validation", "valid", "val", "dev"), "validation"),
    **dict.fromkeys(("test", "testing", "eval", "evaluation"), "test"),
}
SHORT_SPLIT_WORDS = {"tr": "train", "trn": "train", "va": "validation", "vl": "validation", "te": "test", "tst": "test"}
"""These name a split only in a column of splits."""
SPLIT_COLUMN_WORDS = _words("split splits partition set subset usage phase stage dataset")
SPLIT_FILE_WORDS = _words("split splits partition setid")
NO_SPLIT_NAMES = _words("data dataset part shard chunk file batch images output")
UNLABELLED_WORDS = _words("unlabeled unlabelled unknown unsup pred predict prediction predictions inference")

# Images.
IMAGE_WORDS = _words("image images img imgs jpegimages jpg jpgs jpeg png pngs photos pictures pics")
CAMERA_WORDS = IMAGE_WORDS | _words("dsc dscn dscf pxl p gopr dji photo screenshot frame")
PAIR_WORDS = IMAGE_WORDS | _words("input inputs target targets gt lr hr depth masks labels")
KEY_WORDS = IMAGE_WORDS | _words("file filename fname filepath path name id key")
_CONTAINER_WORDS = IMAGE_WORDS | _words("data dataset set files raw all folder final")

# Labels.
LABEL_COLUMNS = (
    *("label", "labels", "class", "target", "cls", "class_id", "label_id", "class_name", "label_name"),
    *("category", "category_id"),
)
"""The best first."""
TAG_COLUMNS = _words("labels tags classes categories attribute_ids")
LIKELY_LABEL_WORDS = _words(
    "species breed diagnosis dx disease genre style emotion expression grade level variety kind taxon digit letter "
    "sign scene identity y labels classes targets"
)
TEXT_WORDS = _words("text caption captions prompt description sentence question answer")
NO_LABEL_WORDS = TEXT_WORDS | _words(
    "comment title url width height size channels x xmin xmax ymin ymax roi bbox box format status error license "
    "source key hash sha path file filename exif index split fold partition date time timestamp"
)
LABEL_FILE_WORDS = _words("label labels truth groundtruth gt solution targets imagelabels")
ANNOTATION_FILE_WORDS = LABEL_FILE_WORDS | _words("annotation annotations annos metadata classes")
SPREADSHEETS = _words(".xlsx .xls .xlsm .ods .mat")
CLASS_LIST_WORDS = _words("classes classnames names map mapping categories synset synsets")
NO_VALUE = frozenset({"", "NA", "N/A", "#N/A", "n/a", "<NA>", "nan", "NaN", "null", "NULL"})
"""What spreadsheets, R and pandas write in an empty cell. The case matters: `na` is a syllable."""
PLACEHOLDERS = _words("? ?? ??? - -- . none unknown unk missing tbd todo unlabeled unlabelled")
"""Among ids, these stand for none."""

# Groups.
_GROUP_WORDS = _words("patient subject participant donor lesion specimen slide wsi video vid clip")
_NUMBERED_GROUP_WORDS = _GROUP_WORDS | _words("case study series exam person individual animal sequence seq scene")
_PLACE_WORDS = _words("site hospital clinic station session group")
"""A column of a few of these more likely describes its images, as `site` may a part of the body."""
_ID_WORDS = _words("id uid uuid no num number idx index code")
_QUALIFIERS = _words("source src orig original parent instance name file")
GROUP_NAME_WORDS = _NUMBERED_GROUP_WORDS | _words("subj sub session")
"""With a number, as in `patient012`, they name a file or a folder for whom or what it shows."""
NO_GROUP_WORDS = TEXT_WORDS | _words("label class width height size channels format split fold partition license")
AUGMENTATION_WORDS = _words(
    "aug augm augment augmented augmentation orig original copy rot rotate rotated rotation flip flipped hflip vflip "
    "mirror mirrored shear sheared shift shifted translate translated zoom zoomed scaled resized crop cropped "
    "bright brightness brighter darker contrast gamma jitter blur blurred sharpen sharpened noise noisy gray grey "
    "grayscale elastic affine perspective horizontal vertical"
)

# Masks.
MASK_WORDS = _words(
    "mask masks seg segs segmentation segmentations label labels annotation annotations annot ann gt ground truth "
    "groundtruth trimap trimaps matte mattes alpha semantic instance instances panoptic manual"
)
WEAK_MASK_WORDS = _words("alpha ground manual ann")
"""These are also the names of classes."""
INSTANCE_WORDS = _words("object instance instances")
SECOND_MASK_WORDS = INSTANCE_WORDS | _words("panoptic color colour")
MASK_IN_STEM = re.compile(
    r"(?<=.)[-_. ](?:masks?|seg|segmentation|gt|gtfine|gtcoarse|labels?|annotation|trimap|matte|manual\d?|[lm]$)"
    r"(?![a-z]).*|^(?:mask|seg|gt|label)(?![a-z])[-_. ]?",
    re.IGNORECASE,
)
PHOTO_IN_STEM = re.compile(
    r"[-_. ](?:image|img|sat|rgb|raw|training|test|leftimg8bit)$|^(?:image|img)(?![a-z])[-_. ]?", re.IGNORECASE
)

# Leftovers: what a download holds besides its data.
PLOT_WORDS = _words("confusion curve curves loss accuracy acc roc history distribution correlogram gradcam")
FIGURE_WORDS = PLOT_WORDS | _words(
    "meta icon icons logo logos banner teaser cover thumbnail thumbnails thumbs docs preview previews assets fig "
    "figure figures figs sample samples example examples overview readme montage visualization visualizations vis "
    "viz plot plots chart charts graphs log logs results output outputs runs notebooks reports checkpoints"
)
ORIGINAL_WORDS = _words("raw original originals orig backup backups old unused rejected unprocessed trash")
PREDICTION_WORDS = _words("pred preds predicted prediction predictions pseudo misclassified oof")
SCORE_WORDS = PREDICTION_WORDS | _words("confidence conf probability prob logit logits correct")
RUN_FOLDER = re.compile(
    r"(^|.*?/)(runs/(detect|segment|classify|pose|obb|train|val|predict|exp\d*)|wandb|mlruns|lightning_logs|work_dirs)"
    r"(?=/)"
)
RUN_MARKER = re.compile(r"(^|.*?/)((args|opt|hparams)\.yaml|events\.out\.tfevents[^/]*|weights/(best|last)\.pt)")
"""A file that a trainer writes in the folder of each run."""
RUN_PLOT = re.compile(r"(train|val|test)_batch\d+\w*|(box|mask|pose)?(p|r|pr|f1)_curve|labels", re.IGNORECASE)
_RUN_WORDS = _words("log logs history metrics results args opt hyp hparams config params model weights checkpoint")
_WEIGHTS = _words(".pt .pth .ckpt .onnx .keras .safetensors .tflite .weights .engine .pb")

# Files that are ignored without a finding.
SYSTEM_NAMES = re.compile(
    r"__macosx|__pycache__|@eadir|thumbs\.db|desktop\.ini|\._[^/]*|\.(git|svn|hg|dvc|snakemake|cache|\w+_cache|venv|idea"
    r"|vscode|github|huggingface|ipynb_checkpoints|thumbnails|trash[^/]*|appledouble|spotlight-v100|fseventsd|@__thumb)",
    re.IGNORECASE,
)
_IGNORABLE_EXTENSIONS = _words(
    ".md .rst .pdf .html .htm .bib .cff .doc .docx .rtf .tex .url .log .lock .py .pyc .ipynb .sh .bat .m .r .c .cpp .h "
    ".js .css .toml .cfg .ini .crc .md5 .sha1 .sha256 .torrent .cache .dvc .data .readme .license .duckdb"
)
_IGNORABLE_NAME = re.compile(
    r"(.*[-_ .])?(read_?me|licen[cs]e|copying|copyright|citation|changelog|credits|authors|notice|attributions?)\b.*"
    r"|(readme|licen[cs]e)_.*|requirements\.txt|makefile|(md5|sha\d*|check)sums?(\.txt)?|_(success|started|committed).*"
    r"|_(common_)?metadata|\d+_stats\.json|dataset[-_](infos?|metadata)\.json|manifest\.(json|files)|.*:zone\.identifier|~\$.*"
)

_PART = re.compile(r"(?:^|[\W_])(?:part|batch|shard|chunk|fold|vol|volume)[\W_]?\d+$", re.IGNORECASE)
_CAMEL_EDGE = re.compile(r"(?<=[a-z])(?=[A-Z])")
_WORD = re.compile(r"[^\W\d_]+")


def words_in(name: str) -> list[str]:
    """`TrainImages_2` has `train` and `images`."""
    return _WORD.findall(_CAMEL_EDGE.sub(" ", name).lower())


def has_word(name: str, words: frozenset[str]) -> bool:
    return not words.isdisjoint(words_in(name))


def extension(name: str) -> str:
    """As `os.path.splitext` gives it, but in lower case, and faster."""
    stem, dot, kind = name.rpartition("/")[2].lstrip(".").rpartition(".")
    return (dot + kind).lower() if stem else ""


def stem(name: str) -> str:
    leaf = name.rpartition("/")[2]
    return leaf[: len(leaf) - len(extension(leaf))]


def folded(name: str) -> str:
    """The same for two names that Windows or macOS takes for one file's."""
    return unicodedata.normalize("NFD", name).casefold()


def match_name(wanted: str, names: Sequence[str]) -> str | None:
    """The column of that name, in another letter case if need be."""
    return wanted if wanted in names else next((name for name in names if name.lower() == wanted.lower()), None)


def is_container(name: str) -> bool:
    """Whether a folder's name says only that it holds images: `images`, `JPEGImages`, `images_001`."""
    words = words_in(name)
    return bool(words) and (_CONTAINER_WORDS.issuperset(words) or (is_part(name) and not IMAGE_WORDS.isdisjoint(words)))


def is_part(name: str) -> bool:
    """Whether a folder is named as one of several parts: `part_1`, `batch2`."""
    return _PART.search(name) is not None


def is_group_column(name: str) -> bool:
    """Whether a column says whom or what an image is one of several of: `patient`, `study_id`, `source_video`."""
    words = _words_of_column(name)
    rest = set(words) - _ID_WORDS - _QUALIFIERS
    return len(rest) == 1 and rest <= (_GROUP_WORDS if _ID_WORDS.isdisjoint(words) else _NUMBERED_GROUP_WORDS)


def is_place_column(name: str) -> bool:
    """Whether a column says where, or on which occasion, an image was taken: `site`, `hospital_id`."""
    rest = set(_words_of_column(name)) - _ID_WORDS - {"name"}
    return len(rest) == 1 and rest <= _PLACE_WORDS


def is_id_column(name: str) -> bool:
    """Whether a column is named as the id of something: `tree_id`, and not a bare `id`."""
    words = _words_of_column(name)
    return len(words) > 1 and words[-1] in ("id", "uid", "uuid")


def is_no_class_id(name: str) -> bool:
    """Whether a column names an individual, a place or a file, as `whale_id` need not. `lesion` may hold kinds."""
    is_of_a_file = is_id_column(name) and KEY_WORDS.issuperset(words_in(name))
    is_of_a_place = is_id_column(name) and is_place_column(name)
    return is_of_a_file or is_of_a_place or (is_group_column(name) and name.lower() not in ("lesion", "subject"))


def _words_of_column(name: str) -> list[str]:
    """`patientid` has two as well."""
    words = words_in(name)
    is_joined = len(words) == 1 and words[0].endswith("id") and words[0][:-2] in _NUMBERED_GROUP_WORDS | _PLACE_WORDS
    return [words[0][:-2], "id"] if is_joined else words


def is_system_name(name: str) -> bool:
    """Whether a file or folder is one that an operating system or a tool keeps for itself."""
    return SYSTEM_NAMES.fullmatch(name) is not None


def is_ignorable(name: str) -> bool:
    """Whether a file is a document, code or bookkeeping, which holds no images, labels or splits."""
    leaf = name.rpartition("/")[2].lower()
    if (kind := extension(leaf)) in _IGNORABLE_EXTENSIONS:
        return True
    # `license_plates.csv` is data.
    return bool(_IGNORABLE_NAME.fullmatch(leaf)) and (
        kind in ("", ".txt") or not re.search("read|licen|cit|cred|auth", leaf)
    )


def is_from_training(name: str) -> bool:
    """Whether a file is named as a model, or as what training or running one leaves behind."""
    return extension(name) in _WEIGHTS or "tfevents" in name or has_word(stem(name), _RUN_WORDS | PREDICTION_WORDS)
