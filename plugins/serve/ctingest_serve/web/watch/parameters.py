"""What the routes for alerts and the inventory take and return."""

from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from ctingest_serve.web.parameters import LARGEST_PAGE, PAGE_SIZE, Limit, NextCursor, time_meta
from ctingest_watch.store.triage import LONGEST_NOTE, Status

Reason = Literal["match", "lookalike", "expiring", "unparsed", "log_trouble", "log_recovered"]
State = Literal["due", "valid", "expired", "unseen"]


class AlertParameters(Struct):
    status: Annotated[
        Status, Meta(description="`all` is the open alerts, and then the acknowledged ones")
    ] = "all"
    reason: Annotated[Reason | None, Meta(description="The alert's `reason`")] = None
    item: Annotated[str | None, Meta(description="One of the alert's `watch_items`")] = None
    text: Annotated[
        str | None, Meta(description="Text in a name, an address, the issuer, the log or the note")
    ] = None
    since: Annotated[str | None, time_meta("Only what was found from this time on")] = None
    id: Annotated[
        str | None,
        Meta(description="The first 8 to 64 digits of an id. It finds a silenced certificate too"),
    ] = None
    limit: Limit = PAGE_SIZE
    cursor: NextCursor = None


class AlertPageParameters(AlertParameters):
    acknowledged: Annotated[int | None, Meta(description="How many the form has just marked")] = (
        None
    )


class InventoryFilters(Struct):
    expiring: Annotated[
        str | None,
        Meta(
            description="Only names that are covered now, and will not be after a time such as 14d",
            extra_json_schema={"format": "period"},
        ),
    ] = None
    state: Annotated[
        State | None,
        Meta(
            description="A name is `due` once its certificate has a sixth of its lifetime left, or "
            "30 days if that is less, and `valid` until then. An `unseen` one has no certificate"
        ),
    ] = None
    text: Annotated[str | None, Meta(description="Text in the name")] = None
    issuer: Annotated[str | None, Meta(description="Text in the issuer's name")] = None


class InventoryParameters(InventoryFilters):
    format: Annotated[Literal["json", "csv"], Meta(description="The form of the reply")] = "json"


class InventoryPageParameters(InventoryFilters):
    page: Annotated[int, Meta(ge=1, description="The number of the page")] = 1


class AlertPage(Struct):
    """Each alert is as `watch --list --json` gives it."""

    alerts: list[dict[str, Any]]
    has_more: bool
    next_cursor: str | None
    complete: bool
    covers_since: str | None


class Acknowledgement(Struct, forbid_unknown_fields=True):
    """An id may be its first 8 or more digits. If one is unknown, no alert is marked."""

    ids: Annotated[list[str], Meta(min_length=1, max_length=LARGEST_PAGE)]
    note: Annotated[str, Meta(max_length=LONGEST_NOTE)] | None = None


class Acknowledged(Struct):
    """The alerts that were marked, as `watch --ack --json` gives them."""

    alerts: list[dict[str, Any]]
