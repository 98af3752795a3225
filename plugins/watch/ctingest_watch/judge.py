"""Turning rows into findings, and findings into alerts. Its code is blocking."""

import time
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice

import pyarrow as pa

from ctingest_watch.certificate import Certificate
from ctingest_watch.delivery.channel import Channel
from ctingest_watch.messages.alert import Alert
from ctingest_watch.messages.finding import about_certificate, certificate_of
from ctingest_watch.messages.summary import summary_of
from ctingest_watch.rules.rules import Rules
from ctingest_watch.rules.verdict import EXCLUSION, RENEWALS, verdict_on
from ctingest_watch.store.alerts import Alerts
from ctingest_watch.store.database import AlertsFile
from ctingest_watch.store.findings import Findings
from ctingest_watch.store.progress import Lookback
from ctingest_watch.store.sightings import Sightings

_AT_ONCE = 256
# So few earlier certificates are no flood, and each alert says more than a summary would.
_MOST_WITHOUT_A_SUMMARY = 5


class Judge:
    """It is thread-safe, since each verdict is reached within the transaction that stores it."""

    def __init__(
        self,
        rules: Rules,
        file: AlertsFile,
        channels: Sequence[Channel],
        server: str | None,
        on_stored: Callable[[Counter[str]], None],
    ) -> None:
        """`on_stored` gets the new alerts by their reason, and those that were "silenced"."""
        self._rules, self._file, self._channels = rules, file, channels
        self._server, self._on_stored = server, on_stored
        self._alerts, self._sightings = Alerts(file), Sightings(file)
        self.findings = Findings(file)

    def check(self, rows: pa.Table, lookback: Lookback | None = None) -> None:
        """Note the certificates among some rows that may match."""
        for start in range(0, len(rows), _AT_ONCE):
            matcher, some = self._rules.matcher, rows.slice(start, _AT_ONCE)
            found = [(each, matcher.matches(each)) for each in self._rules.certificates_in(some)]
            with self._file.transaction():
                for certificate, matches in found:
                    if matches or certificate.is_unparsed:
                        self._note(certificate, {match.name for match in matches}, lookback)

    def judge_new(self, *, is_provisional: bool = False) -> None:
        """Judge the findings that were logged while their items were watched."""
        self._judge_waiting(is_earlier=False, is_provisional=is_provisional)

    def judge_earlier(self, *, is_provisional: bool = False) -> None:
        """Judge the others, and queue one summary of them."""
        self._judge_waiting(is_earlier=True, is_provisional=is_provisional)
        self._summarize()

    def judge_again(self) -> None:
        """After a change of the rules, for the unexpired certificates that were silenced."""
        silenced, now = self._alerts.silenced(), time.time()
        while some := [(each, certificate_of(each)) for each in islice(silenced, _AT_ONCE)]:
            kinds = Counter[str]()
            with self._file.transaction():
                for alert, found in some:
                    if (found.not_after or now) >= now:
                        kinds[self._judge(alert.id, found, None, False)] += 1
                    elif RENEWALS in alert.get("silenced_rule", ""):
                        self._check_chain(alert, found)
            self._report(kinds)
        self._summarize()

    def _check_chain(self, alert: Alert, found: Certificate) -> None:
        """An expired renewal vouches for its successors only while its predecessor does."""
        number, _ = self._alerts.place_of(alert.id)
        voucher_of = partial(self._sightings.voucher, alert.id, found, number=number)
        if (names := list(filter(voucher_of, alert["matched"]))) != alert["matched"]:
            self._sightings.vouch(alert.id, names, number)

    def _note(self, found: Certificate, names: set[str], lookback: Lookback | None) -> None:
        self._sightings.add(identity := self._alerts.identify(found), found, names)
        if lookback is None or lookback.is_due(found):
            self.findings.add(identity, found, is_earlier=lookback is not None)

    def _judge_waiting(self, *, is_earlier: bool, is_provisional: bool) -> None:
        channels = None if is_earlier else [each.id for each in self._channels]
        while True:
            with self._file.transaction():
                if not (found := self.findings.take(_AT_ONCE, is_earlier=is_earlier)):
                    return
                kinds = Counter(self._judge(*each, channels, is_provisional) for each in found)
            self._report(kinds)

    def _judge(
        self,
        identity: str,
        found: Certificate,
        channels: Sequence[str] | None,
        is_provisional: bool,
    ) -> str:
        """Returns the alert's reason, or "silenced". It is empty if there is nothing new."""
        number, has_alerted = self._alerts.place_of(identity)
        if has_alerted:
            return ""
        voucher_of = partial(self._sightings.voucher, identity, found, number=number)
        matches, silence = verdict_on(found, self._rules, voucher_of)
        if not (matches or found.is_unparsed):
            self._sightings.vouch(identity, (), None)
            return ""
        names = list(dict.fromkeys(match.name for match in matches))
        self._sightings.add(identity, found, names)  # the list may have grown
        novelty = self._sightings.novelty(identity, found.organization, names)
        novelty = replace(novelty, is_provisional=is_provisional)
        alert = about_certificate(found, matches, novelty).with_keys(id=identity)
        if not silence:
            self._sightings.vouch(identity, (), None)
            self._alerts.record(alert.linked(self._server), channels)
            return str(alert["reason"])
        alert = alert.with_keys(silenced_by=silence.kind, silenced_rule=silence.rule)
        expected = () if silence.kind == EXCLUSION else names
        self._sightings.vouch(identity, expected, self._alerts.silence(alert))
        return "" if number else "silenced"

    def _summarize(self) -> None:
        with self._file.transaction():
            if not (count := self._alerts.count_unsummarized()):
                return
            is_few, summary = count <= _MOST_WITHOUT_A_SUMMARY, None
            singly = [each.id for each in self._channels if is_few or each.takes_each]
            if others := [each.id for each in self._channels if each.id not in singly]:
                summary = summary_of(self._alerts.unsummarized())
                self._alerts.record(summary.linked(self._server, to_all=True), others)
            self._alerts.summarize(singly, summary)
        self._on_stored(Counter())

    def _report(self, kinds: Counter[str]) -> None:
        del kinds[""]
        if kinds:
            self._on_stored(kinds)
