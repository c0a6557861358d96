"""Annotation files beside loose images, read into columns: COCO, Pascal VOC, YOLO and captions."""
