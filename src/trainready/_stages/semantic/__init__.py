"""The semantic check: `embed` stores a vector for each image, and `semantic` judges labels, outliers and copies."""
