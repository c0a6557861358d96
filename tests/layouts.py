"""A builder for each layout that is read, with how it must be read or the words with which it is refused."""

import base64
import json
import shutil

import pyarrow as pa
from builders import IMAGE_TYPE, encode, jpegs, picture, write_shard, write_table
from container_builders import example_records, samples_of, write_tar, write_zip
from trees import MASK, PHOTO, tree

LAYOUTS = {}
IMAGES = jpegs(6)
NAMES = ["ant", "bee"]
BOTH = {"train": "ant bee", "test": "ant bee"}
POINTER = "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n"


def layout(summary=None, *, mentions="", refused="", columns=None):
    """`summary` is as in `trees.Reading`. A builder takes an empty folder, and may return the path to open."""

    def register(build):
        LAYOUTS[build.__name__] = build, summary, mentions, refused, columns

    return register


def shards(folder, train="train.parquet", test="test.parquet", **options):
    write_shard(folder / train, IMAGES[:2], classes=NAMES, **options)
    write_shard(folder / test, IMAGES[2:4], classes=NAMES, **options)


def column(folder, **columns):
    write_table(folder / "data.parquet", {"image": IMAGES[: len(next(iter(columns.values())))], **columns})


@layout(BOTH)
def hub_repository(folder):
    shards(folder / "data", "train-00000-of-00001.parquet", "test-00000-of-00001.parquet")
    tree(folder, files={"{README.md,.gitattributes}": "x"})


@layout(BOTH, mentions="partial")
def hub_conversion(folder):
    shards(folder / "default", "partial-train/0000.parquet", "test/0000.parquet")


@layout(BOTH)
def odd_characters_in_the_path(folder):
    shards(folder / "é [1] {x}", "TRAIN.PARQUET", "Test.parquet")
    return folder / "é [1] {x}"


@layout(BOTH)
def spark_partitions(folder):
    for split in BOTH:
        for name in NAMES:
            write_table(folder / f"split={split}/label={name}/part-0.parquet", {"content": IMAGES[:1]})
    tree(folder, files={"_SUCCESS": ""})


@layout({"train": "ant bee"}, mentions="coarse_label", columns=["coarse_label"])
def two_columns_of_labels(folder):
    features = {name: {"names": NAMES, "_type": "ClassLabel"} for name in ("fine_label", "coarse_label")}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    write_table(folder / "a.parquet", {"img": IMAGES[:2], "fine_label": [0, 1], "coarse_label": [0, 0]}, metadata)


@layout({"train": "bee ant"})
def base64_and_dictionary_labels(folder):
    text = [base64.b64encode(image).decode() for image in IMAGES[:2]]
    write_table(folder / "a.parquet", {"Image": text, "LABEL": pa.array(NAMES[::-1]).dictionary_encode()})


@layout({"train": "ant bee"})
def paths_beside_parquet(folder):
    write_table(tree(folder, "x/{a,b}.jpg") / "a.parquet", {"path": ["x/a.jpg", "x/b.jpg"], "label": NAMES})


@layout({"train": "ant ant bee"})
def several_images_in_a_row(folder):
    cells = [[{"bytes": image, "path": None} for image in images] for images in (IMAGES[:2], IMAGES[2:3])]
    write_table(folder / "a.parquet", {"images": pa.array(cells, pa.list_(IMAGE_TYPE)), "label": NAMES})


@layout({"train": "1 - 2 -"})
def labels_that_pandas_made_floats(folder):
    column(folder, label=[1.0, None, 2.0, -1.0])


@layout({"train": "ant - bee"})
def na_in_parquet(folder):
    column(folder, label=["ant", "NA", "bee"])


@layout({"train": "ant bee ant"}, mentions="label_column=species")
def label_called_species(folder):
    column(folder, species=["ant", "bee", "ant"])


@layout(BOTH)
def one_table_with_a_split_column(folder):
    column(folder, label=NAMES * 2, split=["train", "train", "test", "test"])


@layout({"train": "- -"}, columns=["caption", "status"])
def downloaders_parquet(folder):
    write_table(folder / "00000.parquet", {"jpg": [IMAGES[0], None], "caption": ["a", "b"], "status": ["ok", "no"]})


@layout({"train": "ant bee"}, mentions="train-00001-of-00002")
def missing_shard(folder):
    write_shard(folder / "train-00000-of-00002.parquet", IMAGES[:2], classes=NAMES)


for cause, content in {
    "LFS": POINTER,
    "HTML": "<!DOCTYPE html><html>",
    "empty": "",
    "truncated": "PAR1" * 9 + "x",
}.items():

    def unusable_shard(folder, content=content):
        shards(folder)
        (folder / "test.parquet").write_text(content)

    unusable_shard.__name__ = f"{cause.lower()}_shard"
    layout(refused=f"test.parquet.*{cause}")(unusable_shard)


@layout(refused="different downloads")
def two_downloads(folder):
    shards(folder, "train-00000-of-00001.parquet", "train-00000-of-00002.parquet")


@layout(refused="cropped and full")
def two_subsets(folder):
    shards(folder / "full")
    shards(folder / "cropped")


@layout(refused="before and after")
def two_columns_of_images(folder):
    write_table(folder / "a.parquet", {"before": IMAGES[:2], "after": IMAGES[2:4]})


@layout(refused="no column of images.*sentence")
def only_text(folder):
    write_table(folder / "a.parquet", {"sentence": ["a", "b"]})


@layout({"train": "ant bee"})
def overwritten_delta_table(folder):
    write_shard(folder / "old.parquet", IMAGES[:3], classes=NAMES)
    write_shard(folder / "new.parquet", IMAGES[:2], classes=NAMES)
    first = [{"protocol": {"minReaderVersion": 1}}, {"metaData": {"id": "1"}}, {"add": {"path": "old.parquet"}}]
    second = [{"remove": {"path": "old.parquet"}}, {"add": {"path": "new.parquet"}}]
    logs = {f"_delta_log/{n:020}.json": "\n".join(map(json.dumps, log)) for n, log in enumerate([first, second])}
    tree(folder, files=logs)


@layout({"train": "0 1", "validation": "0"}, columns=["__key__"])
def webdataset(folder):
    write_tar(folder / "train-000.tar", samples_of(IMAGES[:2]))
    write_tar(folder / "val-000.tar", samples_of(IMAGES[2:3]))


@layout({"train": "0 1"})
def tfrecord(folder):
    rows = [{"image/encoded": image, "image/class/label": label} for label, image in enumerate(IMAGES[:2])]
    tree(folder, files={"train.tfrecord": example_records(rows)})


@layout(BOTH)
def saved_to_disk(folder):
    for split in BOTH:
        tree(folder, files={f"{split}/state.json": json.dumps({"_data_files": [{"filename": "data.arrow"}]})})
        table = pa.table({"image": IMAGES[:2], "label": NAMES})
        with pa.ipc.new_stream(str(folder / split / "data.arrow"), table.schema) as stream:
            stream.write_table(table)
    tree(folder, files={"dataset_dict.json": json.dumps({"splits": list(BOTH)})})


@layout(BOTH)
def zip_file(folder):
    return write_zip(folder / "a.zip", {f"{split}/{name}/1.jpg": PHOTO for split in BOTH for name in NAMES})


@layout(BOTH)
def train_still_zipped(folder):
    write_zip(tree(folder, "test/{ant,bee}/1.jpg") / "train.zip", {f"{name}/2.jpg": PHOTO for name in NAMES})


@layout(BOTH)
def class_folders_with_litter(folder):
    tree(folder, "{train,test}/{ant,bee}/1.jpg", files={"{__MACOSX/a.jpg,train/.DS_Store,test/ant/._1.jpg}": "x"})


@layout(BOTH | {"seg_pred": "-"})
def doubled_folders(folder):
    tree(folder, "seg_train/seg_train/{ant,bee}/1.jpg", "seg_test/seg_test/{ant,bee}/2.jpg", "seg_pred/seg_pred/3.jpg")


@layout(BOTH, mentions="again")
def copy_inside_itself(folder):
    shutil.copytree(tree(folder / "a", "{train,test}/{ant,bee}/1.jpg"), folder / "b")
    shutil.move(folder / "b", folder / "a/again")
    return folder / "a"


@layout(refused="color and grey")
def several_renderings(folder):
    tree(folder, "{color,grey}/{ant,bee}/1.jpg")


@layout({"train": "ant bee", "validation": "bee"})
def class_lacking_in_validation(folder):
    tree(folder, "train/{ant,bee}/1.jpg", "val/bee/2.jpg")


@layout({"train": "ant bee"})
def heic_and_no_extension(folder):
    tree(folder, files={"ant/1.heic": PHOTO, "bee/scraped": encode(picture(1), "PNG")})


@layout(BOTH, columns=["text"])
def metadata_in_each_split(folder):
    table = "file_name,label,text\na.jpg,ant,An ant\nb.jpg,bee,A bee\n"
    tree(folder, "{train,test}/{a,b}.jpg", files={"{train,test}/metadata.csv": table})


@layout({"train": "ant bee", "test": "-"})
def competition(folder):
    files = {"labels.csv": "id,breed\na,ant\nb,bee\n", "sample_submission.csv": "id,ant,bee\nc,0.5,0.5\n"}
    tree(folder, "train/{a,b}.jpg", "test/c.jpg", files=files)


@layout({"train": "ant bee", "test": "-"})
def competition_with_parquet_for_a_table(folder):
    tree(folder, "train_images/{a,b}.jpg", "test_images/c.jpg")
    write_table(folder / "train.parquet", {"image_id": ["a.jpg", "b.jpg"], "label": NAMES})


@layout(BOTH)
def one_hot_export(folder):
    tree(
        folder,
        "{train,test}/{a,b}.jpg",
        files={"{train,test}/_classes.csv": "filename, ant, bee\na.jpg, 1, 0\nb.jpg, 0, 1\n"},
    )


@layout({"train": "ant bee", "validation": "bee ant"})
def validation_labels_in_a_table(folder):
    table = {"val/val_annotations.txt": "a.jpg\tbee\t0\t0\t9\t9\nb.jpg\tant\t1\t1\t8\t8\n"}
    tree(folder, "train/{ant,bee}/images/1.jpg", "val/images/{a,b}.jpg", files=table)


@layout(BOTH)
def split_lists(folder):
    tree(
        folder, "images/{ant,bee}/{1,2}.jpg", files={"meta/train.txt": "ant/1\nbee/1", "meta/test.txt": "ant/2\nbee/2"}
    )


@layout({"train": "-", "validation": "-"}, columns=["mask", "instance_mask"])
def pascal_voc(folder):
    lists = {"train.txt": "a\n", "val.txt": "b\n", "trainval.txt": "a\nb\n"}
    lists |= {"{cat,dog}_train.txt": "a  1\n", "{cat,dog}_val.txt": "b -1\n"}
    files = {f"ImageSets/Main/{name}": text for name, text in lists.items()}
    tree(folder, "JPEGImages/{a,b}.jpg", files=files | {"Segmentation{Class,Object}/{a,b}.png": MASK})
    tree(folder, files={"SegmentationObject/{a,b}.png": MASK + b"x"})
