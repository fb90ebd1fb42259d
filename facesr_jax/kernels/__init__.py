"""The only layer that knows a CPU from a GPU: precision, fused sums, tiles and devices.

Each function has a plain meaning, which its docstring gives. How it gets there is tuning.
"""

from facesr_jax.kernels.compiling import compiled
from facesr_jax.kernels.convolution import convolve
from facesr_jax.kernels.devices import (
    across_devices,
    keeping_sharding,
    mean_value_and_grad,
    replicate,
    shared_out,
)
from facesr_jax.kernels.elimination import solve_positive
from facesr_jax.kernels.fusion import add_up, materialise, weighted_rows, weighted_sum
from facesr_jax.kernels.loops import in_rounds, repeat
from facesr_jax.kernels.messages import reduce_states
from facesr_jax.kernels.nearby import Places, nearest_rows, search_at_places, with_lengths
from facesr_jax.kernels.pieces import faces_at_once, map_chunks, map_faces, map_pieces, tile_side
from facesr_jax.kernels.platforms import targeting
from facesr_jax.kernels.products import einsum, matmul, pair_distances, screening_error
from facesr_jax.kernels.programs import keeping_programs, kept, stop_keeping_programs
from facesr_jax.kernels.scalar_loops import has_scalar_loops, without_scalar_loops
from facesr_jax.kernels.search import (
    best_rows,
    is_worth_screening,
    is_worth_sketching,
    map_queries,
    map_some,
)
from facesr_jax.kernels.selection import group_winners, prime_at_most, top_k
from facesr_jax.kernels.working_sets import (
    compact,
    gram_blocks,
    interleave,
    is_worth_a_gram,
    map_signals,
    signals_at_once,
    small_products,
    violating_atoms,
)
