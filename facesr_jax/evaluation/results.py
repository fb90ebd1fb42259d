"""The scores of each image, and their summary."""

from dataclasses import dataclass
from typing import Any

import numpy as np

BASELINES = ("nearest", "bilinear", "bicubic", "backprojection")
_MATCHERS = ("nearest_pixels", "hallucinate_then_match")


@dataclass(frozen=True)
class Evaluation:
    """Scores of each image, as columns of equal length.

    The columns are `<method>_<metric>` for the model and each of `BASELINES`, and `in_gallery`.
    With labels and a model that recognises there are also `<matcher>_rank` for the model and its
    baselines (1 is best; 0 for a person who is not in the gallery), and `named`.
    """

    columns: dict[str, np.ndarray]

    @property
    def psnr(self) -> float:
        """The model's mean PSNR, in dB."""
        return self.means("model")["psnr"]

    @property
    def ssim(self) -> float:
        """The model's mean SSIM."""
        return self.means("model")["ssim"]

    @property
    def rmse(self) -> float:
        """The model's mean RMS error, on the 0-255 scale."""
        return self.means("model")["rmse"]

    def means(self, method: str) -> dict[str, float]:
        """Return the mean of each metric for "model" or a baseline."""
        metrics = [x.removeprefix("bicubic_") for x in self.columns if x.startswith("bicubic_")]
        return {name: float(self.columns[f"{method}_{name}"].mean(dtype=float)) for name in metrics}

    def summary(self) -> dict[str, Any]:
        """Return every mean and rate, ready for JSON."""
        summary = {
            **self.means("model"),
            "images": len(self.columns["in_gallery"]),
            "in_gallery": int(self.columns["in_gallery"].sum()),
            "baselines": {name: self.means(name) for name in BASELINES},
        }
        return summary | ({"recognition": self._recognition()} if "named" in self.columns else {})

    def _recognition(self) -> dict[str, Any]:
        def share(flags: np.ndarray) -> float | None:
            return float(flags.mean()) if len(flags) else None

        ranks, named = self.columns["model_rank"], self.columns["named"]
        known = ranks > 0
        others = [name for name in _MATCHERS if f"{name}_rank" in self.columns]

        def matching(matcher: str) -> dict[str, Any]:
            found = self.columns[f"{matcher}_rank"][known]
            curve = [share(found <= rank) for rank in range(1, found.max(initial=0) + 1)]
            return {"rank1": share(found <= 1), "rank5": share(found <= 5), "cmc": curve}

        return {
            **matching("model"),
            "known_probes": int(known.sum()),
            "strangers": int((~known).sum()),
            "named_correctly": share((named & (ranks == 1))[known]),
            "named_wrongly": share((named & (ranks > 1))[known]),
            "strangers_named": share(named[~known]),
            "baselines": {matcher: matching(matcher) for matcher in others},
        }
