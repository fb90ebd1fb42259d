"""Recipes: configs that say how a model like the built-in one is trained, and on what."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from facesr_jax.io.folders import find_sources, no_images
from facesr_jax.io.trees import build
from facesr_jax.settings import apply_settings, fixed, pytree, setting_values, unknown_name
from facesr_jax.stages import LearnedPrior
from facesr_jax.training.draws import Photographs
from facesr_jax.training.photographs import SAMPLER_STEPS, Leg
from facesr_jax.training.sampler_training import BATCH

_LOCAL = {"places": False, "projects": False, "mirror": False}


@pytree
class Folder:
    """Where a set of `Photographs` lies in the data.

    Attributes:
        folder: Its path. Sub-folders count too.
        share: How often it is drawn from, against the others.
        least_zoom: The least factor by which a picture is resized to make a truth.
        most_zoom: The greatest.
        left_out: So many of its last files, by name, are not used.
    """

    folder: str = fixed(".")
    share: float = fixed(1.0, least=1e-6)
    least_zoom: float = fixed(0.5, least=0.01, most=1)
    most_zoom: float = fixed(1.0, least=0.01, most=1)
    left_out: int = fixed(0, least=0)

    def check(self) -> None:
        """Refuse settings that mean nothing."""
        if not isinstance(self.folder, str):
            raise ValueError(f"folder must be a path in quotes, not {self.folder!r}")
        if self.least_zoom > self.most_zoom:
            raise ValueError(f"least_zoom of {self.folder} must not be above its most_zoom")

    def below(self, data: Path) -> Photographs:
        """Return the set."""
        if not (folder := data / self.folder).is_dir():
            raise ValueError(f"the config trains on {self.folder}, but {folder} is no folder")
        if not (files := sorted(x.path for x in find_sources([folder]) if x.required)):
            raise no_images(folder)
        kept = files[: max(len(files) - self.left_out, 0)]
        return Photographs(kept, self.share, (self.least_zoom, self.most_zoom))


@pytree
class Sampler:
    """The sampler's steps, and the crops in each. With no steps, any earlier one is kept."""

    steps: int = fixed(SAMPLER_STEPS, least=0)
    crops: int = fixed(BATCH, most=1024)


class Recipe(NamedTuple):
    """The arguments of `fit_restorer`, as a config's tables give them."""

    network: LearnedPrior
    photographs: Sequence[Folder]
    legs: Sequence[Leg]
    sampler: Sampler

    @staticmethod
    def of(tables: Mapping[str, Any], changes: Mapping[str, Any]) -> "Recipe":
        """Return the recipe, checked, with some settings changed."""
        for key in tables.keys() - Recipe._fields:
            raise unknown_name("key", key, Recipe._fields)

        def listed(key: str, *, is_list: bool) -> list[dict[str, Any]]:
            entries = tables.get(key, []) if is_list else [tables.get(key, {})]
            if not (isinstance(entries, list) and all(isinstance(x, dict) for x in entries)):
                raise ValueError(f"write {key} as {f'[[{key}]]' if is_list else f'[{key}]'}")
            return entries

        folders = [build(Folder, x) for x in listed("photographs", is_list=True)]
        network, sampler, *rest = apply_settings(
            [
                build(LearnedPrior, _LOCAL | listed("network", is_list=False)[0]),
                build(Sampler, listed("sampler", is_list=False)[0]),
                *folders,
                *(build(Leg, x) for x in listed("legs", is_list=True)),
            ],
            changes,
        )
        return Recipe(network, rest[: len(folders)], rest[len(folders) :], sampler)

    def arguments(self, data: Path) -> dict[str, Any]:
        """Return the keywords for `fit_restorer`, with the photographs below `data`."""
        sets = [x.below(data) for x in self.photographs]
        sampler = {"sampler_steps": self.sampler.steps, "sampler_batch": self.sampler.crops}
        return {"sets": sets, "steps": self.legs} | sampler | setting_values(self.network)
