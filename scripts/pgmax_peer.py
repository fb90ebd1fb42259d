"""Time PGMax on a problem from benchmark.py. It runs in an environment of its own.

python scripts/pgmax_peer.py PROBLEM.npz ANSWER.npz
"""

import sys
import time

import jax
import numpy as np
from pgmax import fgraph, fgroup, infer, vgroup


def main(problem: str, answer: str) -> None:
    """Run max-product on every face of the problem, and save the states and the times."""
    with np.load(problem) as file:
        evidence, across, down = file["evidence"], file["across"], file["down"]
    faces, rows, columns, states = evidence.shape
    nodes = vgroup.NDVarArray(num_states=states, shape=(rows, columns))
    edges = [[nodes[i, j], nodes[i, j + 1]] for i, j in np.ndindex(rows, columns - 1)]
    edges += [[nodes[i, j], nodes[i + 1, j]] for i, j in np.ndindex(rows - 1, columns)]
    tables = np.concatenate([x.reshape(faces, -1, states, states) for x in (across, down)], axis=1)
    factors = fgroup.PairwiseFactorGroup(edges, log_potential_matrix=tables[0])
    graph = fgraph.FactorGraph(variable_groups=nodes)
    graph.add_factors(factors)
    solver = infer.build_inferer(graph.bp_state, backend="bp")

    def solve(unary: jax.Array, pairwise: jax.Array) -> jax.Array:
        arrays = solver.init(
            evidence_updates={nodes: unary},
            log_potentials_updates={factors: pairwise},
        )
        arrays = solver.run(arrays, num_iters=30, damping=0.5, temperature=0.0)
        return solver.get_beliefs(arrays)[nodes].argmax(axis=-1)

    # The peer gets the faster of its two ways to run a batch.
    ways = jax.jit(jax.vmap(solve)), jax.jit(lambda *x: jax.lax.map(lambda y: solve(*y), x))
    timings = []
    for run in ways:
        times = []
        for _ in range(4):
            start = time.perf_counter()
            chosen = np.asarray(run(evidence, tables))
            times.append(time.perf_counter() - start)
        timings.append(np.median(times[1:]))
    np.savez(answer, states=chosen, seconds=min(timings))


if __name__ == "__main__":
    main(*sys.argv[1:])
