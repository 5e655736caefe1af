"""Rebuild the shipped weights: `python -m ml.planning.shipped CHESTS`."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from ml.planning.adaptation import Lesson, adapt, companions
from ml.planning.chests import Chest
from ml.planning.files import read_chests
from ml.planning.layout import SHIPPED
from ml.planning.planner import Planner, load_planner
from ml.planning.training import PRETRAINING_EXAMPLES, Effort, Simulated, pretrain


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("chests", type=Path, help="a folder of chest CTs, as DICOM or .npz")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument(
        "--cache", type=Path, help="a folder that keeps what was trained on simulated bodies alone"
    )


def pretrained(effort: Effort, cache: Path | None) -> Planner:
    path = cache and cache / f"pretrained-{effort.seed}.safetensors"
    if path and path.exists():
        return load_planner(path.read_bytes())
    weights = pretrain(Simulated.drawn(PRETRAINING_EXAMPLES, effort), effort).to_bytes()
    if path:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(weights)
    return load_planner(weights)


def lessons_of(chests: Sequence[Chest], effort: Effort) -> list[Lesson]:
    return [Lesson.of(chest, None, among=len(chests), effort=effort) for chest in chests]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_arguments(parser)
    parser.add_argument("--out", type=Path, default=SHIPPED)
    options = parser.parse_args()
    chests = [found.chest for found in read_chests([options.chests])[0]]
    if not chests:
        parser.error(f"{options.chests} holds no chest CT")
    effort = Effort(options.seed)
    base, simulated = pretrained(effort, options.cache), companions(effort)
    options.out.write_bytes(adapt(base, lessons_of(chests, effort), simulated, effort).to_bytes())
    print(f"Wrote {options.out} from {len(chests)} chests.")


if __name__ == "__main__":
    main()
