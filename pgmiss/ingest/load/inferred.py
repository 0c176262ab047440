"""For a dry run: what training would conclude from the rows that were just stored."""

from pgmiss.db import catalog, plans, snapshot
from pgmiss.db.query import Cursor
from pgmiss.meaning import notes
from pgmiss.meaning.rules import Meaning


def describe(cursor: Cursor, name: str) -> dict[str, str]:
    """A note for each variable that has one. Raises InputError where training would."""
    plans.catch_up(cursor, name)
    dataset = catalog.attached(cursor, name)
    plan = plans.make(cursor, dataset, everyone=True)
    panel = snapshot.read_sample(cursor, plan, dataset.sampled_cells, seed=0)[0].panel
    meaning = Meaning.infer(panel, dataset.kind == "readings", dataset.max_gap)
    learned = notes.describe(meaning, panel.variables, plan.layout.has_dates)
    said = {
        each.name: " ".join(
            [*(each.notes[k] for k in sorted(each.notes)), learned.get(each.name, "")]
        )
        for each in sorted(catalog.variables(cursor, dataset).values(), key=lambda c: c.position)
    }
    return {variable: note.strip() for variable, note in said.items() if note.strip()}
