"""Where a face lies in the usual frame, to which photographs are aligned."""

FRAME_ASPECT = 1.2
FRAME_IN_FACE_WIDTHS = 1.6
WIDTH_IN_EYE_DISTANCES = 2.2

EYE_HEIGHT = 0.45
EYE_DISTANCE = 1 / FRAME_IN_FACE_WIDTHS / WIDTH_IN_EYE_DISTANCES
"""As shares of the frame's height and of its width."""
