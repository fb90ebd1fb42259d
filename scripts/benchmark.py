"""Time the solvers beside their peers on the same problems, and the configs end to end.

python scripts/benchmark.py --faces DATA/faces/fei/train --pgmax ENV/bin/python
python scripts/benchmark.py --no-peers    # any device; needs only the embedded faces
"""

from pathlib import Path

import jax
import numpy as np
import typer
from benchmarks import accelerators, checkouts, configs, lassos, outside_jit
from benchmarks.peers import factorisation, max_product, patch_features, search
from benchmarks.timing import DEGRADATION, KEY

import facesr_jax as fs
from facesr_jax.io.picture import fit_to

_ON_A_CPU = "search,bp,lasso,large-lasso,nmf,plain,mrf,sparse,local"
_ELSEWHERE = f"builtin,{_ON_A_CPU},huang,yang"


def main(
    faces: Path | None = None,
    pgmax: Path | None = None,
    models: Path | None = None,
    other: tuple[Path, Path, Path] | None = None,
    peers: bool = True,
    only: str | None = None,
) -> None:
    """Run the rows named by `only`, on a folder of faces or on the embedded ones.

    `models` is where results.py has kept those of its table `fei4`; otherwise they are fitted.
    `other` is a second checkout, its own such folder of models, and the faces to test both on.
    """
    images = fs.io.load_faces(faces).images if faces else fs.io.embedded_faces()[0].images
    images = np.stack([fit_to(face, (120, 100)) for face in images])
    on_cpu = jax.default_backend() == "cpu"
    rows = (only or (_ON_A_CPU if on_cpu else _ELSEWHERE)).split(",")
    if on_cpu and "builtin" in rows:
        raise typer.BadParameter("on a CPU, scripts/photos.py times the built-in model")
    print(f"JAX {jax.__version__} on {jax.devices()[0].device_kind}, {len(images)} faces\n")
    bank, patches = patch_features(images)
    if peers:
        print("| Work | Ours | Peer | Theirs | Ratio | Compiling | Agreement |")
        if "search" in rows:
            search(bank, patches[:750])
        if "bp" in rows and pgmax:
            max_product(images, pgmax)
        if "lasso" in rows:
            lassos.beside_spams(lassos.Problem("faces' gradients", bank[:1024], patches))
            for problem in lassos.other_problems(images):
                lassos.beside_spams(problem)
        if "large-lasso" in rows:
            lassos.beside_lars(lassos.Problem("faces' gradients", bank, patches[:750]))
        if "nmf" in rows:
            factorisation(images)
    if "plain" in rows:
        outside_jit.shares(images, bank, patches)

    def fitted(config: str) -> fs.Model:
        if config == "builtin":
            return fs.builtin_model()
        if models:
            return fs.load(models / f"fei4-{config}.npz")
        return fs.fit(KEY, config, images, degradation=DEGRADATION)

    chosen = ((x, fitted(x)) for x in rows if x in ("builtin", *fs.io.config_names()))
    if on_cpu:
        one_face = lassos.Problem("one face", bank[:1024], patches[:750]).spams if peers else None
        configs.end_to_end(images, chosen, one_face)
    else:
        accelerators.throughput(images, chosen)
    if other:
        if not models:
            raise typer.BadParameter("--other needs --models")
        ours = checkouts.Checkout(Path(__file__).parents[1], models.resolve())
        theirs = checkouts.Checkout(other[0], other[1].resolve())
        checkouts.compare(ours, theirs, fs.io.load_faces(other[2]).images)


if __name__ == "__main__":
    typer.run(main)
