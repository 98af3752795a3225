"""Cert Spotter's API."""

import base64
import hashlib
import random
import time
from pathlib import Path
from types import SimpleNamespace

from cryptography import x509
from deltalake import DeltaTable

from ctingest import Client
from ctingest_demo.certificates import MIDNIGHT
from ctingest_serve.issuances import entries, ids, listing
from tests.support.named import dated, entry, issued, made, precertificate

PATH, TOKEN = "/v1/issuances", "0123456789abcdef"
BELOW = {"domain": "corp.test", "include_subdomains": "true", "expand": "dns_names"}


class Poller:
    """Asks until a page is empty, as Cert Spotter's clients do."""

    def __init__(self, server):
        self.server, self.after = server, ""

    def page(self):
        page = self.server.json(PATH, **BELOW, after=self.after)
        self.after = page[-1]["id"] if page else self.after
        return [each["dns_names"][0].removesuffix(".corp.test") for each in page]

    def news(self):
        return [name for page in iter(self.page, []) for name in page]


def host(name, second=0, make=entry):
    return make(f"{name}.corp.test", time=MIDNIGHT + 1000 * second)


def test_subdomains_and_wildcards_match_only_on_request(start, add):
    names = "corp.test", "WWW.corp.test", "*.corp.test", "a.www.corp.test", "notcorp.test"
    add(*map(entry, names), entry("xn--bcher-kva.test"), dated("old.corp.test", age=100))
    server = start()
    for query, expected in {
        "domain=corp.test": "corp.test",
        "domain=corp.test&include_subdomains=1": "corp.test www.corp.test *.corp.test "
        "a.www.corp.test",
        "domain=www.CORP.test.&include_subdomains=false": "www.corp.test",
        "domain=www.corp.test&include_subdomains=True": "www.corp.test a.www.corp.test",
        "domain=www.corp.test&match_wildcards=true": "www.corp.test *.corp.test",
        "domain=*.corp.test": "*.corp.test",
        "domain=bücher.test&domain=notcorp.test": "notcorp.test xn--bcher-kva.test",
        "domain=nothing.test": "",
    }.items():
        found = server.json(f"{PATH}?{query}&expand=dns_names")
        assert [name for each in found for name in each["dns_names"]] == expected.split(), query


def test_the_fields_describe_the_certificate(start, add):
    add("first.test")
    server = start()
    expand = [
        "dns_names",
        "issuer",
        "pubkey",
        "cert_der",
        "cert",
        "revocation",
        "problem_reporting",
    ]
    [found] = server.json(PATH, domain="first.test", expand=expand)
    shown = server.json(f"/api/cert/{found['cert_sha256']}")
    certificate = x509.load_der_x509_certificate(der := base64.b64decode(found["cert_der"]))
    assert found["cert_sha256"] == found["cert"]["sha256"] == hashlib.sha256(der).hexdigest()
    assert found["pubkey_sha256"] == shown["spki_sha256"]
    assert found["tbs_sha256"] == shown["tbs_sha256"]
    assert found["not_before"] == f"{certificate.not_valid_before_utc:%Y-%m-%dT%H:%M:%SZ}"
    assert found["not_after"] == f"{certificate.not_valid_after_utc:%Y-%m-%dT%H:%M:%SZ}"
    assert found["pubkey"]["bit_length"] == shown["key_bits"]
    assert found["pubkey"]["curve"] == shown["key_curve"]
    assert found["issuer"]["name"] == shown["issuer"]
    assert f"O={found['issuer']['friendly_name']}" in shown["issuer"]
    assert len(found["issuer"]["pubkey_sha256"]) == 64
    assert found["revoked"] is found["revocation"]["time"] is found["problem_reporting"] is None
    [plain] = server.json(PATH, domain="first.test")
    assert plain == {name: value for name, value in found.items() if name not in expand}


def test_the_final_form_stands_for_its_precertificate(start, add):
    add(host("a", 1, precertificate), host("b", 2, precertificate), host("a", 3))
    found = start().json(PATH, **BELOW | {"expand": "cert"})
    assert [each["cert"]["type"] for each in found] == ["cert", "precert"]
    assert base64.b64decode(found[0]["cert"]["data"]) == made("a.corp.test")


def test_a_poll_gives_what_was_stored_later_and_no_copy(start, serve):
    log = serve([host("backfilled"), host("a", 5, precertificate), host("gap", 6), host("b", 7)])
    for index in (1, 3):
        Client().run(log=log.url, from_=index, to=index + 1)
    poller = Poller(start())
    assert poller.news() == ["a", "b"]
    log.append(host("a", 8))
    slow = serve([host("b", 1), host("slow", 2)])
    Client().run(log=[log.url, slow.url], from_=0)
    # An id needs none of the table's history.
    Client().optimize(vacuum=True, retention=0)
    Client().export(sink="delta:copy")
    on_copy = Poller(start(table="copy"))
    on_copy.after = poller.after
    assert poller.news() == on_copy.news() == ["backfilled", "slow", "gap"]


def test_a_copy_that_outlasts_the_first_entry_is_not_given_again(start, add):
    names = [f"n{number}" for number in range(12)]
    add(*(host(name, 1, precertificate) for name in names), host("n0", 2))
    poller = Poller(start())
    assert poller.news() == names
    add(host("n11", 3), host("new", 4))
    DeltaTable("ct-table").delete("cert_index < 12")
    assert poller.news() == ["new"]


def test_each_certificate_comes_once_while_logs_are_stored_in_any_order(start, serve, monkeypatch):
    monkeypatch.setattr(listing, "PAGE_SIZE", 4)
    rng, names = random.Random(1), [f"n{number}" for number in range(40)]
    chosen = [rng.choices(names, k=24) for _ in range(3)]
    forms = entry, precertificate
    logs = [serve([host(n, rng.randrange(30), rng.choice(forms)) for n in own]) for own in chosen]
    pieces = [(log, first) for log in logs for first in (0, 8, 16)]
    rng.shuffle(pieces)
    poller, given = Poller(start()), []
    for step, (log, first) in enumerate(pieces):
        Client().run(log=log.url, from_=first, to=first + 8)
        if step == 4:
            Client().index()
        if step:
            given += poller.page()
    assert sorted(given + poller.news()) == sorted({name for own in chosen for name in own})


def test_a_page_links_to_the_next_and_any_id_resumes(start, add):
    add(*(host(f"n{number}", number) for number in range(103)))
    server = start()
    first = server.get(PATH, **BELOW)
    second = server.get(first.links["next"]["url"])
    last = server.get(second.links["next"]["url"])
    assert [len(each.json()) for each in (first, second, last)] == [100, 3, 0]
    assert not last.links
    everything = first.json() + second.json()
    assert server.json(PATH, **BELOW, after=everything[49]["id"]) == everything[50:]
    assert max(len(each["id"]) for each in everything) < 150


def test_the_entries_that_a_worker_keeps_follow_changed_rows_and_expiry(start, add, monkeypatch):
    add(dated("a.corp.test", age=3), dated("b.corp.test", age=2), dated("c.corp.test", days=1))
    server = start()
    assert Poller(server).page() == ["a", "b", "c"]
    DeltaTable("ct-table").update({"all_domains": "['other.test']"}, predicate="cert_index = 0")
    assert Poller(server).page() == ["b", "c"]
    monkeypatch.setattr(entries, "time", SimpleNamespace(time=lambda: time.time() + 2 * 86_400))
    assert Poller(server).page() == ["b"]


def test_the_headers_say_what_is_covered(start, serve):
    log = serve([issued(f"{name}.corp.test") for name in "abcd"])
    for index in (1, 3):
        Client().run(log=log.url, from_=index, to=index + 1)
    server = start()
    headers = server.get(PATH, domain="nothing.test").headers
    since = server.json("/api/query/certs", q="nothing.test")["covers_since"]
    assert headers["X-Ctingest-Covers-Since"] == since
    assert headers["X-Ctingest-Complete"] == "false"


def test_a_bad_request_is_refused_in_cert_spotters_form(start, add, monkeypatch):
    add("a.test")
    server = start()
    [found] = server.json(PATH, domain="a.test")
    for query, cause in {
        "": "domain is missing",
        "domain=test": "give a DNS name",
        "domain=*a*.test": "give a DNS name",
        "domain=~a.test": "give a DNS name",
        "domain=192.0.2.1": "give a DNS name",
        "domain=a.test+b.test": "give a DNS name",
        "&".join(f"domain={n}.test" for n in range(11)): "over 10 domains",
        "domain=a.test&expand=everything": "give it cert or cert_der",
        "domain=a.test&include_subdomains=maybe": "true or false",
        "domain=a.test&limit=5": "no parameter 'limit'",
        "domain=a.test&after=1234567": "not an id",
        "domain=a.test&after=é": "not an id",
        f"domain=a.test&after={found['id'][:-2]}": "not an id",
        f"domain=b.test&after={found['id']}": "not an id",
    }.items():
        failure = server.get(f"{PATH}?{query}", 400, {"Accept": "text/html"}).json()
        assert failure["code"] == "bad_request", query
        assert cause in failure["message"], query
    monkeypatch.setattr(ids, "_LONGEST", 5)
    assert "too many gaps" in server.json(PATH, status=400, domain="a.test")["message"]
    monkeypatch.setattr(entries, "MOST_ENTRIES", 0)
    assert (
        "entries match"
        in server.json(PATH, status=400, domain="a.test", match_wildcards=1)["message"]
    )


def test_the_key_is_a_token_of_the_server(start, add):
    add("a.test")
    server = start(token=TOKEN)
    assert server.json(PATH, status=401, domain="a.test")["code"] == "unauthorized"
    assert server.json(PATH, headers={"Authorization": f"Bearer {TOKEN}"}, domain="a.test")


def test_a_thin_table_gives_what_it_has_and_refuses_the_rest(start, add):
    log = add("a.test", columns="names")
    server = start()
    [found] = server.json(PATH, domain="a.test", expand=["dns_names", "issuer", "pubkey"])
    assert found["dns_names"] == ["a.test"]
    assert found["cert_sha256"] is found["pubkey_sha256"] is None
    message = server.json(PATH, status=400, domain="a.test", expand="cert_der")["message"]
    assert message.startswith("expand=cert_der needs as_der, which the table lacks")
    add(log=log, table="thinner", columns="all_domains,seen")
    message = start(table="thinner").json(PATH, status=400, domain="a.test")["message"]
    assert "needs not_after, tbs_sha256" in message
    assert str(Path.cwd()) not in message
