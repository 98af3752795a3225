"""The one message that stands for the alerts about earlier certificates."""

import uuid
from collections import Counter
from collections.abc import Iterable

from ctingest import counted
from ctingest_watch.messages.alert import Alert, Body, first_few, quoted

_ITEMS, _EXAMPLES = 10, 3


class ItemTally:
    """How many alerts each item has given, with some of the names."""

    def __init__(self, bodies: Iterable[Body]) -> None:
        self.total, self.counts = 0, Counter[str]()
        self._examples: dict[str, dict[str, None]] = {}
        for body in bodies:
            self.total += 1
            self.counts.update(items := body["watch_items"] or ["(unparsed)"])
            for item in items:
                self._add_examples(item, body)

    def examples(self, item: str) -> list[str]:
        return list(self._examples.get(item, ()))[:_EXAMPLES]

    def _add_examples(self, item: str, body: Body) -> None:
        if len(examples := self._examples.setdefault(item, {})) < _EXAMPLES:
            lookalikes = {each["name"]: each["watch_item"] for each in body["lookalikes"]}
            own = item if item.startswith("~") else None
            names = [name for name in body["matched"] if lookalikes.get(name) == own]
            examples.update(dict.fromkeys((names or body["matched"])[:1]))


def summary_of(bodies: Iterable[Body]) -> Alert:
    tally = ItemTally(bodies)
    # Lookalikes come first, since the owner's own certificates would hide them.
    items = sorted(tally.counts, key=lambda item: (item[0] != "~", -tally.counts[item], item))
    lines = [f"ctingest found {counted(tally.total, 'earlier certificate')} for the watch list:"]
    for item in items[:_ITEMS]:
        examples = first_few([quoted(name, 80) for name in tally.examples(item)])
        lines.append(f"{tally.counts[item]:,} for {item}" + (examples and f", such as {examples}"))
    if items[_ITEMS:]:
        lines.append(f"and some for {counted(len(items) - _ITEMS, 'more item')}")
    lines.append("Review them with `ctingest watch --list --open`, then `--ack` them.")
    body = {"id": uuid.uuid4().hex, "text": "\n".join(lines), "reason": "summary"}
    counts = [{"item": item, "count": tally.counts[item]} for item in items]
    return Alert(body | {"source_url": "", "count": tally.total, "items": counts})
