"""Everything that opens a file: images, folders, configs and models."""

from facesr_jax.io.configs import Config, config_names, load_config
from facesr_jax.io.embedded import embedded_faces
from facesr_jax.io.faces import FaceFiles, Faces, load_faces
from facesr_jax.io.images import read_picture, write_picture
from facesr_jax.io.models import builtin_model, load, save
from facesr_jax.io.picture import Picture

__all__ = [
    "Config",
    "FaceFiles",
    "Faces",
    "Picture",
    "builtin_model",
    "config_names",
    "embedded_faces",
    "load",
    "load_config",
    "load_faces",
    "read_picture",
    "save",
    "write_picture",
]
