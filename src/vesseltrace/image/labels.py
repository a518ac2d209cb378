"""The values of painted label volumes, where 0 is unpainted. Projects and exported files store them."""

VESSEL = 1
BACKGROUND = 2
CENTERLINE = 3
LABEL_LEGEND = "0 unpainted, 1 vessel, 2 background, 3 centerline"
