"""Tables and lists beside loose images, which give them labels, splits and further columns."""
