"""A cell of the table: one recipe on one row, with its candidates and its seeds."""

from dataclasses import dataclass
from pathlib import Path

from benchmarks.plan import Plan, Settings
from benchmarks.runs import Data, Run

CHOSEN_BY = "macro_f1"


@dataclass(frozen=True)
class Cell:
    row: str
    recipe: str
    candidates: list[Settings]
    runs: list[list[Run]]
    """By candidate, then seed. Only the chosen candidate is trained beyond the first seed."""

    @property
    def trials(self) -> list[Run]:
        return [own[0] for own in self.runs]

    def scores(self) -> list[float | None]:
        """Of the candidates, on validation."""
        found = (run.figures("validation") for run in self.trials)
        return [figures[CHOSEN_BY] if figures else None for figures in found]

    def choice(self) -> int | None:
        """None until every candidate has had its turn. Of equals, the first."""
        scores = [score for score in self.scores() if score is not None]
        return scores.index(max(scores)) if len(scores) == len(self.candidates) else None

    def chosen(self) -> list[Run]:
        choice = self.choice()
        return [] if choice is None else self.runs[choice]

    def waiting(self, split: str) -> list[tuple[Run, str]]:
        """What can be done next, each with the split to measure."""
        wanted = [(run, "validation") for run in self.trials]
        wanted += [(run, split) for run in self.chosen()]
        return [(run, own) for run, own in wanted if run.figures(own) is None]


def make_cells(plan: Plan, data: Path, out: Path) -> list[Cell]:
    return [
        Cell(
            name,
            recipe,
            plan.candidates(recipe),
            [
                [
                    Run(out, Data.of_row(data, name, row), plan.settings_of(recipe, one, seed))
                    for seed in plan.seeds_of(name)
                ]
                for one in plan.candidates(recipe)
            ],
        )
        for name, row in plan.rows.items()
        for recipe in plan.recipes
    ]
