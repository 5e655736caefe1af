"""SNR of given samples as scanned, and under changed settings."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from ml.capri.samples import AGENT, CURRENT, VOLTAGE, Samples
from ml.types import Floats, UnusableInput

if TYPE_CHECKING:
    from ml.capri.ensemble import Ensemble


@dataclass(frozen=True)
class Change:
    kvp: float | None = None
    mas: float | None = None
    agent: str = ""


@dataclass(frozen=True)
class Scope:
    """What an ensemble was trained on. It knows nothing beyond."""

    kvp: tuple[float, float]
    mas: tuple[float, float]
    agents: tuple[str, ...]
    has_images: bool

    @classmethod
    def of(cls, samples: Samples) -> "Scope":
        low, high = samples.settings.min(axis=0).tolist(), samples.settings.max(axis=0).tolist()
        spans = ((low[column], high[column]) for column in (VOLTAGE, CURRENT))
        return cls(next(spans), next(spans), samples.agents, samples.images is not None)

    def check(self, change: Change) -> None:
        for value, (low, high), unit in (
            (change.kvp, self.kvp, "kV"),
            (change.mas, self.mas, "mAs"),
        ):
            if value is not None and not low <= value <= high:
                raise UnusableInput(
                    f"The ensemble was trained on {low:g} to {high:g} {unit}, not {value:g}."
                )
        if change.agent:
            self.agent_index(change.agent)

    def agent_index(self, name: str) -> int:
        known = [agent.casefold() for agent in self.agents]
        if name.casefold() not in known:
            raise UnusableInput(f"The ensemble knows {', '.join(self.agents)}, not '{name}'.")
        return known.index(name.casefold())

    def adopt(self, samples: Samples) -> Samples:
        """Other samples, with their agents numbered as in training."""
        if self.has_images and samples.images is None:
            raise UnusableInput("The ensemble reads images. Put them in a zip with the table.")
        for extreme in (samples.settings.min(axis=0), samples.settings.max(axis=0)):
            self.check(Change(extreme[VOLTAGE], extreme[CURRENT]))
        settings = samples.settings.copy()
        numbers = np.array([self.agent_index(name) for name in samples.agents])
        settings[:, AGENT] = numbers[settings[:, AGENT].astype(int)]
        return replace(samples, settings=settings, agents=self.agents)


@dataclass(frozen=True)
class Answer:
    """Each spread is the SD among the ensemble's members. It is not a 95% interval."""

    kvp: float
    mas: float
    agent: str
    measured_snr: float | None
    snr: float
    snr_spread: float
    intervention_snr: float
    intervention_spread: float
    counterfactual_snr: float
    counterfactual_spread: float


def infer(ensemble: "Ensemble", scope: Scope, samples: Samples, change: Change) -> list[Answer]:
    scope.check(change)
    samples = scope.adopt(samples)
    changed = samples.settings.copy()
    agent = scope.agent_index(change.agent) if change.agent else None
    for column, value in enumerate((change.kvp, change.mas, agent)):
        if value is not None:
            changed[:, column] = value
    answers: list[Floats] = [
        ensemble.predict(samples),
        ensemble.intervene(samples, changed),
        ensemble.counterfactual(samples, changed),
    ]
    numbers = np.column_stack(
        [f(members, axis=0) for members in answers for f in (np.mean, np.std)]
    )
    return [
        Answer(kvp, mas, scope.agents[int(which)], None if np.isnan(snr) else snr, *row)
        for (kvp, mas, which), snr, row in zip(
            samples.settings.tolist(), samples.values.tolist(), numbers.tolist(), strict=True
        )
    ]


def mean_answer(answers: Sequence[Mapping[str, Any]]) -> dict[str, float]:
    """The mean of each predicted SNR, over answers given as dictionaries."""
    names = ("snr", "intervention_snr", "counterfactual_snr")
    return {name: float(np.mean([answer[name] for answer in answers])) for name in names}
