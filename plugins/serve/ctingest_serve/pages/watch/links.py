"""Links from an alert or a watched name into the table. Each is None if it would find nothing."""

import re
import time
from dataclasses import dataclass
from datetime import datetime
from typing import Self

from starlette.requests import Request

from ctingest_serve.feed.tail import Tail
from ctingest_serve.pages.rendering import link
from ctingest_serve.web.site import site_of
from ctingest_serve.web.watch.api import watch_of
from ctingest_watch.messages.alert import Body

_HASH = re.compile(r"[0-9a-f]{64}")


@dataclass(frozen=True)
class TableLinks:
    tail: Tail | None

    @classmethod
    async def of(cls, request: Request) -> Self:
        uses_table = await watch_of(request).uses_table()
        return cls(site_of(request).feed.tail if uses_table else None)

    def certificate_of(self, alert: Body) -> str | None:
        if "cert_index" not in alert:
            start = alert.get("not_before")
            not_before = datetime.fromisoformat(start).timestamp() if start else 0
            return self.certificate(alert.get("tbs_sha256", ""), not_before)
        log, index = alert["source_url"], alert["cert_index"]
        stored = self.tail.stored.get(log) if self.tail else None
        return link("/cert", log=log, index=index) if stored and stored.holds([index])[0] else None

    def certificate(self, tbs_sha256: str, not_before: float) -> str | None:
        if not (self.tail and self.tail.job.recipe_for("tbs_sha256")):
            return None
        # The watcher remembers certificates that `--keep` has deleted from the table.
        floors = self.tail.job.main.policy.floors.values()
        is_kept = all(not_before > time.time() - floor.period for floor in floors)
        return f"/cert/{tbs_sha256}" if is_kept and _HASH.fullmatch(tbs_sha256) else None

    def same_key(self, alert: Body) -> str | None:
        key = alert.get("pubkey_sha256")
        can_search = self.tail and self.tail.job.recipe_for("spki_sha256")
        return link("/", q=f"spki:{key}") if key and can_search else None
