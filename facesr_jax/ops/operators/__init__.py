"""Operators: each says how a sharp face becomes an input."""

from facesr_jax.ops.operators.base import High, Low, Operator
from facesr_jax.ops.operators.convolution import Convolution
from facesr_jax.ops.operators.damage import Damage, RandomDamage
from facesr_jax.ops.operators.degradation import Degradation
from facesr_jax.ops.operators.frames import Frames
from facesr_jax.ops.operators.masked import Masked
