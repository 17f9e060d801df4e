"""Prints the reference of settings: python docs/configuration.py > docs/configuration.md"""

from typing import Any

from protositex.training.config import RECIPES, Config
from protositex_cli.options import choices_of

OPENING = """\
<!-- Generated: python docs/configuration.py > docs/configuration.md -->
# Configuration

Each setting is a key in the YAML file of `--config`, a keyword of `protositex.train`, and a flag of
`train` and `tune`: `batch_size` is `--batch-size`, and `start_from` is `--from`. The recipe fills
them first, then the file, then flags. A default of `auto` is chosen from the data and the machine,
or is left unset. A setting of another recipe's head or losses gets a warning."""
# By the first setting of each.
SECTIONS = {
    "text_column": "Reading files",
    "recipe": "The model",
    "language": "Cutting text",
    "epochs": "The schedule",
    "lambdas": "Prototypes and losses",
    "heads": "One recipe only",
    "workers": "Workers, memory and checkpoints",
}


def page() -> str:
    lines = [OPENING]
    for name, field in Config.model_fields.items():
        if name in SECTIONS:
            lines += ["", f"## {SECTIONS[name]}", "", "| Setting | Default | Meaning |"]
            lines.append("| --- | --- | --- |")
        defaults = [_shown(field.default)]
        defaults += [f"`{key}`: {_shown(own[name])}" for key, own in RECIPES.items() if name in own]
        meaning = str(field.description)
        choices = choices_of(field.annotation)
        if not all(f"`{choice}`" in meaning for choice in choices):
            meaning += f" One of {', '.join(f'`{choice}`' for choice in choices)}."
        cells = f"`{name}`", "; ".join(defaults), " ".join(meaning.split()).replace("|", r"\|")
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def _shown(value: Any) -> str:
    if isinstance(value, tuple):
        return ", ".join(map(str, value))
    if isinstance(value, bool):
        return str(value).lower()
    return "auto" if value is None else str(value)


if __name__ == "__main__":
    print(page())
