"""The RFC 6962 API: JSON pages under /ct/v1/."""

from functools import partial

import msgspec
from pybase64 import b64decode

from ctingest_ct_source.model.chains import Chains
from ctingest_ct_source.model.entries import Malformed, ServedEntries, from_page
from ctingest_ct_source.model.tree_head import SignedTreeHead, parse_sth
from ctingest_ct_source.net.client import LogClient, retries_for
from ctingest_ct_source.net.http import FetchError, FetchErrorKind
from ctingest_ct_source.protocols.page import Page
from ctingest_ct_source.protocols.page_size import PageSize
from ctingest_ct_source.protocols.rfc6962_proofs import AuditPaths
from ctingest_ct_source.protocols.rfc6962_tiles import Rfc6962Tiles


class _Item(msgspec.Struct, gc=False):
    leaf_input: str
    extra_data: str | None = None


class _Reply(msgspec.Struct):
    entries: list[_Item] | None = None


_DECODER = msgspec.json.Decoder(_Reply)


def parse_page(body: bytes, asked: int) -> ServedEntries:
    try:
        items = (_DECODER.decode(body).entries or [])[:asked]
        leaves = [b64decode(item.leaf_input, None, True) for item in items]
        extra_data = [b64decode(item.extra_data or "", None, True) for item in items]
    except (msgspec.MsgspecError, ValueError, RecursionError):
        raise Malformed("is not a page of entries") from None
    if not items:
        raise Malformed("has no entries")
    return from_page(leaves, extra_data)


class Rfc6962Api:
    divisible = True

    def __init__(
        self, client: LogClient, chains: Chains, largest_page: int, *, tries_tiles: bool
    ) -> None:
        self._client, self._chains = client, chains
        self._size = PageSize(largest_page)
        self.tiles = Rfc6962Tiles(client, self, chains) if tries_tiles else None

    async def head(self) -> SignedTreeHead:
        client = self._client
        return await client.request("ct/v1/get-sth", parse_sth, must_exist=client.has_answered)

    def tree(self, head: SignedTreeHead) -> AuditPaths:
        return AuditPaths(self._client, head, partial(self.leaf, head=head, seconds=0))

    def bridges(self, stop: int, start: int) -> bool:
        # Each separate run of pages costs up to two proofs, so it pays to read one page in between.
        return start // self._size.cap - (stop - 1) // self._size.cap <= 2

    async def leaf(self, index: int, head: SignedTreeHead, seconds: float) -> bytes:
        return (await self.page(index, index + 1, head, seconds)).entries.leaf(0)

    def cut(self, start: int, stop: int) -> int:
        return self._size.cut(start, stop)

    async def page(self, start: int, stop: int, head: SignedTreeHead, seconds: float) -> Page:
        retries, width = retries_for(seconds), stop - start
        while True:
            path = f"ct/v1/get-entries?start={start}&end={start + width - 1}"
            try:
                parse = partial(parse_page, asked=width)
                served = await self._client.request(path, parse, must_exist=True)
                break
            except FetchError as error:
                if error.kind is FetchErrorKind.REJECTED and width > 1:
                    width //= 2  # the range may be too wide, so waiting would not help
                    continue
                if not await retries.wait_async():
                    raise
                if error.kind is not FetchErrorKind.THROTTLED and retries.failures > 1:
                    width = max(1, width // 2)
        self._size.learn(start, stop - start, len(served.entries))
        chains = list(map(self._chains.of_certificates, served.issuers))
        return Page(start, served.entries, chains)
