"""Replaces the boxes and detections in an .npz file of box_accuracy.py by cleanlab's scores of them. Low is suspect."""

import sys

import numpy as np
from cleanlab.object_detection import rank

given = dict(np.load(sys.argv[1]))
classes = range(max(given["boxes_classes"].max(), given["detected_classes"].max()) + 1)
detections = np.column_stack([given["detected_corners"], given["detected_scores"]])
labels, predictions, places = [], [], []
for row in given["rows"]:
    own = given["boxes_rows"] == row
    labels.append({"bboxes": given["boxes_corners"][own], "labels": given["boxes_classes"][own]})
    by_class = [np.flatnonzero((given["detected_rows"] == row) & (given["detected_classes"] == n)) for n in classes]
    predictions.append([detections[each] for each in by_class])
    places += by_class

# Its default of 0.95 suits detectors that are often that sure, which ours never is. This lets it use a fifth of ours.
options = {"labels": labels, "predictions": predictions}
sure = {"high_probability_threshold": float(np.quantile(given["detected_scores"], 0.8))}
low = {"low_probability_threshold": sure["high_probability_threshold"]}
overlooked = np.full(len(detections), np.nan)
overlooked[np.concatenate(places)] = np.concatenate(rank.compute_overlooked_box_scores(**options, **sure))
np.savez(
    sys.argv[1],
    overlooked=overlooked,
    swapped=np.concatenate(rank.compute_swap_box_scores(**options, **sure)),
    misplaced=np.concatenate(rank.compute_badloc_box_scores(**options, **low)),
)
