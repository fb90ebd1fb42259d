"""The recogniser of a fitted model: it keeps aligned faces, and matchers vote among them."""

import dataclasses
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from facesr_jax.checks import as_faces
from facesr_jax.kernels import across_devices
from facesr_jax.metrics import quantise
from facesr_jax.ops.colour import luma
from facesr_jax.ops.linear import separable
from facesr_jax.ops.operators import Low, Operator
from facesr_jax.ops.resizing import resize_matrix
from facesr_jax.pipeline import Pipeline
from facesr_jax.pipeline.calls import Call
from facesr_jax.pipeline.exemplars import with_exemplars
from facesr_jax.recognition import evidence
from facesr_jax.recognition.gallery import Gallery, distances
from facesr_jax.recognition.matcher import Matcher, Probes
from facesr_jax.recognition.recogniser import Calibration, Recogniser, Recognition
from facesr_jax.settings import Address, part_at, pytree
from facesr_jax.stages import Arrays, Hidden

_LEAST_SHARE = 0.1


@pytree
class PatchGallery(Recogniser):
    """Its faces are those of the pipeline's exemplar stages. It is empty if nothing needs any."""

    keeps = "photographs"

    @classmethod
    def of(
        cls, gallery: Gallery, matchers: Sequence[Matcher], operator: Operator, false_accepts: float
    ) -> Self:
        """Return a recogniser that has described its gallery, and is not calibrated yet."""
        found = _describe(tuple(matchers), gallery, operator) if matchers else ()
        return cls(gallery, tuple(matchers), found, Calibration.naming_no_one(false_accepts))

    def why_unable(self, pipeline: Pipeline) -> str | None:
        """It needs labels, and something that votes."""
        if not self.voters(pipeline):
            return "no stage of this model votes; enroll photographs, or fit best, mrf or huang"
        if not self.gallery.identities:
            return (
                "this model has no labels; fit it on a sub-folder for each person, or pass labels"
            )
        return None

    def recognize(self, call: Call, low: Array, colour: bool) -> Recognition:
        """Name the winner of the vote, if the input is also similar enough to that person."""
        low = luma(low) if colour else low
        found = self._over_probes(self._evidence, call, low)
        rows = min(low.shape[-2], (call.pipeline.input_shape or low.shape)[-2])
        return Recognition(
            found.scores, found.suffices(self.calibration, rows), self.gallery.identities
        )

    def vote_map(self, call: Call, low: Array, colour: bool) -> Array:
        """Return the votes in the regions of the first matcher."""
        return self._over_probes(self._votes, call, luma(low) if colour else low)

    def baselines(self, call: Call, low: Array, results: Array) -> dict[str, Array]:
        """Return minus the distance to each person's nearest face, small and hallucinated."""

        def closeness(images: Array, faces: Array) -> Array:
            apart = distances(images, faces).T
            return -jax.ops.segment_min(apart, self.gallery.owners, len(self.gallery.identities)).T

        return {
            "nearest_pixels": closeness(low, self._inputs(call)),
            "hallucinate_then_match": closeness(results, self.gallery.faces),
        }

    def calibration_for(self, pipeline: Pipeline, false_accepts: float) -> Calibration:
        """Recognise gallery faces with their own person hidden, which makes them strangers."""
        if self.why_unable(pipeline):
            return Calibration.naming_no_one(false_accepts)
        probe = partial(across_devices, _as_strangers, Call(pipeline, extra=self))
        return evidence.calibration(self.gallery, pipeline.degradation, probe, false_accepts)

    def enrolled(
        self, pipeline: Pipeline, faces: ArrayLike, names: Sequence[str], files: Sequence[str]
    ) -> tuple[tuple[Arrays, ...], Self]:
        """Give the gallery and every exemplar stage the faces' luma."""
        self.gallery.check_labelled()
        if self.gallery.lows is not None:
            raise ValueError(
                "this model's gallery holds real inputs, which new faces lack; "
                "fit again on all pairs"
            )
        images = as_faces(faces, pipeline.degradation.scale, pipeline.shape)
        added = luma(images) if images.ndim == 4 else images
        gallery = self.gallery.joined(Gallery.of(added, names, files))
        new, old = (
            gallery.unrepeated(np.asarray(gallery.holds(added))),
            np.arange(len(self.gallery)),
        )
        return self._holding(pipeline, gallery.take(np.r_[old, len(old) + new]), old)

    def keeping(self, pipeline: Pipeline, rows: np.ndarray) -> tuple[tuple[Arrays, ...], Self]:
        """Drop the other faces from the gallery and from every exemplar stage."""
        return self._holding(pipeline, self.gallery.take(rows), rows)

    def following(
        self, pipeline: Pipeline, changed: Sequence[Address]
    ) -> tuple[tuple[Arrays, ...], Self]:
        """Make the exemplars anew for another operator."""
        owners = [(part_at(pipeline.degradation, x[:-1]), x[-1]) for n, x in changed if n == 0]
        is_simulated = self.gallery.faces.size and self.gallery.lows is None
        if is_simulated and any(isinstance(x, Operator) and x.is_changed_by(n) for x, n in owners):
            arrays, made = self._holding(pipeline, self.gallery, np.arange(0))
            return arrays, dataclasses.replace(made, calibration=self.calibration.outdated())
        return super().following(pipeline, changed)

    def _holding(
        self, pipeline: Pipeline, gallery: Gallery, kept: np.ndarray
    ) -> tuple[tuple[Arrays, ...], Self]:
        """Take a gallery that begins with the faces in the rows `kept` of this one."""
        arrays = with_exemplars(pipeline, kept, gallery.faces[len(kept) :], gallery.owners)
        rate = self.calibration.false_accepts
        return arrays, self.of(gallery, self.matchers, pipeline.degradation, rate)

    def _inputs(self, call: Call) -> Low:
        if call.operator_override:
            return call.operator_override(self.gallery.faces)
        return self.gallery.inputs(call.pipeline.degradation)

    def _over_probes(
        self, function: Callable[..., Any], call: Call, low: Array, hidden: Hidden = None
    ) -> Any:
        """Apply a function of some probes and of the gallery, both seen through one operator."""
        as_own = partial(call.pipeline.as_own_input, operator_override=call.operator_override)
        preview, seen = call.pipeline.degradation.preview, self
        previews = preview(as_own(self._inputs(call).astype(low.dtype)))
        if call.operator_override:
            faces = self.gallery.faces.astype(low.dtype)
            described = tuple(matcher.describe(faces, previews) for matcher in self.matchers)
            seen = dataclasses.replace(self, descriptions=described)

        def batch(call: Call, low: Low, hidden: Hidden) -> Any:
            low = as_own(low)
            probes = Probes(call.pipeline, low, preview(low), hidden)
            return function(call.extra.voters(call.pipeline), probes, previews)

        return call._replace(extra=seen).over_faces(batch, low, False, hidden)

    def _evidence(self, voters: Any, probes: Probes, previews: Array) -> evidence.Evidence:
        scores = self._votes(voters, probes, previews).sum(axis=(1, 2))
        return evidence.Evidence.of(scores, probes.previews, previews, self.gallery.owners)

    def _votes(self, voters: Any, probes: Probes, _: Array) -> Float[Array, "batch R C people"]:
        """Return the weighted mean of the matchers' votes, spread over the regions of the first."""
        gallery = self.gallery
        weights = np.array([x.weight(gallery, probes.previews.shape[1:]) for x, _ in voters], float)
        if not weights.any():
            raise ValueError("no matcher of this model takes inputs of its size; add PatchVoting")
        weights *= weights >= min(_LEAST_SHARE * weights.sum(), weights.max())
        members = jax.nn.one_hot(gallery.owners, len(gallery.identities), dtype=probes.low.dtype)
        first, *others = (
            float(weight / weights.sum()) * matcher.vote(description, probes, members)
            for (matcher, description), weight in zip(voters, weights, strict=True)
            if weight
        )
        for votes in others:
            sizes = zip(first.shape[1:3], votes.shape[1:3], strict=True)
            shares = [resize_matrix(*pair, "area").T for pair in sizes]
            first += jnp.moveaxis(separable(jnp.moveaxis(votes, -1, 1), *shares), 1, -1)
        return first


def _as_strangers(call: Call, batch: tuple[Array, Array]) -> evidence.Evidence:
    return call.extra._over_probes(call.extra._evidence, call, quantise(batch[0]), batch[1])


@jax.jit
def _describe(matchers: tuple[Matcher, ...], gallery: Gallery, operator: Operator) -> Arrays:
    previews = operator.preview(gallery.inputs(operator))
    return tuple(matcher.describe(gallery.faces, previews) for matcher in matchers)
