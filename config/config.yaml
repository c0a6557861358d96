# Every setting, at its default. --configfile and --config override this file.

## The main settings
# A folder, a file, a glob, a YOLO `data.yaml` or `hf://datasets/OWNER/NAME[@REVISION]`; or a list of those, which are
# joined by class name. With none, the demo runs.
data: null
# The folder that everything is written to.
results: results
# New splits to take from train, each with its share of every class, such as `{validation: 0.1}`.
holdout: {}
# Keeps related images, such as one patient's, in one split: a column, or a path pattern such as `"{group}_frame*"`.
# With `none`, only duplicates are kept together. Detected if unset.
group: null
# The formats to write: `parquet`, `tfdata`, `webdataset`, `folders`, `yolo` or `coco`. `source` is whichever of the
# last three matches the input. With `[]`, no copy is written.
formats: [parquet, source, tfdata]
# Flags whose images are also dropped from train, such as `[blurry, near_duplicate]`. Leaks, exact duplicates and
# invalid labels are dropped by default.
drop: []
# A CSV of `id,action,value` that drops, keeps, relabels or moves single images and boxes.
edits: null
# Renames, merges or removes classes of images or of objects: `{WBC: cell, RBC: cell, junk: null}`. The classes that
# are left are numbered from 0.
class_map: null
# Exit non-zero, after writing the report, when the verdict is this or worse.
fail_on: never
# A name in torchvision, timm or transformers, or `module:function` for your own; if unset, `resnet18`,
# `fasterrcnn_resnet50_fpn` or `deeplabv3_resnet50`, by the task.
model: null
# The side of the square that the model sees; if unset, 224 pixels, or up to 640 for boxes and 512 for masks.
image_size: null
# The batch size that you mean to train with on each GPU; if unset, 32, or 8 for boxes and masks.
batch_size: null

## The run and the training job that it prepares
# Let another `data` take over a results folder, deleting what the workflow wrote there.
replace: false
# Which verdict `fail_on` applies to. A run that writes no repaired copy uses the source's.
gate: source
# Ids of findings that are still shown, but count toward no verdict, such as `[class_imbalance]`.
ignore: []
# Seeds `holdout`, `folds`, sampling, and the order in which the benchmarks and the training job read.
seed: 0

## Reading the source
# Settles an ambiguous layout, such as `{labels: inner_folders}`. The run that stops on one prints the choices.
read_as: {}
# Which Hub configuration to read, when the source holds several.
subset: null
# Each split's name, with globs of its files relative to `data`. For loose images, a glob may name a list of them,
# such as `meta/train.txt`. Detected if unset.
splits: null
# The column that gives each image's split, or `none`. Detected if unset.
split_column: null
# A pattern for the paths of loose images, such as `"{split}/*/{label}/*"`. Detected if unset.
layout: null
# The tables that label loose images, or `none`. Detected if unset.
label_table: []
# Globs of the files that hold the boxes of loose images, relative to `data`, or `none`. Detected if unset.
annotation_files: []
# The boxes' coordinates, in a column or in annotation files. `_relative` means from 0 to 1. Detected if unset.
box_format: null
# Globs of files and folders to leave out, relative to `data`. One without a slash matches at any depth.
exclude: []
# The column of images, or of their file names in a table. Detected if unset.
image_column: null
# The column of labels, or `none` for no labels. Detected if unset.
label_column: null
# The label value that marks an image as unlabelled; `none` if every value is a class.
missing_label: -1
# A folder outside the dataset that its image paths may point into.
image_root: null
# The values that become black and white in images of over 8 bits, such as `[0, 4095]`; from the data if unset.
integer_range: null
# The same for floating-point images.
float_range: null
# What to keep of a multi-band or multi-page image: `first` for the first page's colour, or up to three band numbers,
# counted from 1 through all pages, such as `[4, 3, 2]`.
bands: null
# The background to put behind transparent pixels, or `band` if the alpha channel is data. Detected if unset.
alpha: null
# Go on past a damaged parquet page or archive, and count its rows as `corrupt`.
skip_damaged: false
# An image with more pixels is `too_large`, and is never decoded.
max_image_pixels: 450000000
# An image of more MiB is `too_large`, and is never decoded.
max_image_mb: 1024
# The most MiB of source that one `scan` job takes, unless a single row group is larger.
part_mb: 512

## Annotations and classes
# What other columns hold, such as `{depth: omit}`. `plain` is copied unchanged, and `omit` is left out. Detected if
# unset.
column_roles: null

## The audit
# The limits at which images are flagged.
thresholds:
  # Warn when train's largest class has more than this many times the images of its smallest.
  imbalance: 10.0
  # If more than this share of the images have a flag such as `dark` or `tiny`, it is normal, and no warning.
  normal_share: 0.5
  # `grayscale`: no pixel's red or blue differs from its green by more than this, from 0 to 1.
  grayscale: 0.01
  # `tiny`: the shorter side has fewer pixels than this.
  tiny: 32
  # `odd_size`: an outlier in size that is also this many times larger or smaller, on a side, than the median.
  odd_size: 2.0
  # `odd_aspect`: the longer side is more than this many times the shorter.
  odd_aspect: 2.85
  # `dark`: 99% of the image is darker than this, from 0 to 1.
  dark: 0.32
  # `bright`: 95% of the image is brighter than this, from 0 to 1.
  bright: 0.95
  # `blurry`: the sharpest detail, over the image's range of tones, is under this.
  blurry: 0.25
  # `low_information`: the entropy of the grey levels is under this many bits, of 8.
  low_information: 1.5
  # `near_duplicate`: the similarity of two images is at least this; 1 turns the search off.
  near_duplicate: 0.92
# Seconds allowed for decoding one image. An image that times out twice is `corrupt`.
decode_timeout: 120

## Labels, outliers and overlap
# What `semantic` embeds with: `auto`, `none`, a transformers or timm name, a folder, or `module:function`.
encoder: auto
# The encoder's input size in pixels; if unset, 112 for DINOv2, and otherwise the model's own.
encoder_size: null
# A detector's predictions, as a COCO results file. `semantic` then checks the boxes against those, and not with the
# encoder.
predictions: null
# Other datasets, such as a benchmark's test set, that train must not overlap. Give each as you would `data`.
reference: []

## The conversion
# Flags whose images are not dropped from train, such as `[unlabelled]`. It overrides `drop` and the defaults.
keep: []
# Pool the source's labelled splits and split them again, keeping each group together. Without `holdout` or `folds`,
# each split keeps its share.
resplit: false
# Divide train into this many folds, keeping each group together, and write them to the column `fold`.
folds: null
# Remove GPS tags from the converted images. A JPEG or PNG is not re-encoded for this.
strip_location: true
# Shrink every larger image until its shorter side has this many pixels.
resize: null
# Store train shuffled with this seed in every format. If unset, only tf.data and WebDataset are shuffled.
shuffle_seed: null
# tf.data and WebDataset shards for each split; from the data's size if unset.
num_shards: null
# What the labels in `yolo/` hold; if unset, the first of `pose`, `obb`, `segment` and `detect` that fits.
yolo_task: null
# Store square uint8 tensors of this side in tf.data, in place of encoded images.
tensor_size: null
# `gzip` compresses the tf.data shards, which pays only with `tensor_size`.
compression: none

## The model and memory
# What to train, where the data allows several; if unset, detection for boxes, else segmentation for masks, else
# classification. With `none`, only the loader is sized.
task: null
# The number of classes in the model's head, if that is more than the dataset has.
num_classes: null
# Where to measure; `auto` takes CUDA, else MPS, else the CPU.
device: auto
# The optimiser of the training step; `sgd` has momentum.
optimizer: adamw
# The precision of the training step; `bfloat16` is autocast, with float32 weights.
precision: float32
# GiB of RAM that training will have on a node; if unset, the GPU partition's, or what the measuring jobs had.
host_memory_gb: null
# GiB of memory on each training GPU; if unset, that of the GPU that was measured, if any.
device_memory_gb: null
# Training processes on a node, each with a loader of its own.
gpus_per_node: 1
# The cores of the node that will train, which its GPUs share; if unset, those of the GPU partition's nodes.
cpus_per_node: null

## The batching benchmarks and the training job
# What training does to each image: `center_crop`, `random_crop` or `module:function`; if unset, random crops.
transform: null
# Numbers of loader workers to time; if unset, 0 and powers of two up to the job's cores.
worker_counts: []
# Seconds of timing that the batching stages share; if unset, from 24 to 300 by the number of images.
batching_seconds: null
# Your model's throughput on one training GPU. It is used instead of a measured one.
target_images_per_second: null
# The epochs of the training job, which set its schedule and the time that it asks SLURM for.
epochs: 10

## SLURM
# The account to charge.
slurm_account: null
# The partition for jobs that need no GPU; the cluster's default if unset.
slurm_partition: null
# The partition for jobs that ask for a GPU; `slurm_partition` if unset.
slurm_gpu_partition: null
# The GPU type to ask for, as the cluster names it (`a100`).
slurm_gpu_type: null
# CPUs for each measuring job, and the most that any other job asks for; fewer if no node has as many.
slurm_cpus: 8
# Give each timing job a whole node.
slurm_exclusive: false
