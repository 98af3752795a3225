"""The made-up bank whose names `demo --serve` watches."""

from ctingest_demo.certificates import Terms

DOMAIN = "harborbank.example"
WATCH_LIST = f"""\
.{DOMAIN}
~{DOMAIN}
cdn.{DOMAIN} issuer="Cirrus CDN"
backup.{DOMAIN}
!*.preview.{DOMAIN}
"""
NOTE = "Checked against our records when we began to watch"

_OWN_CA, _CDN, _OFFICE_CA, _STRANGER = (
    "Example Trust",
    "Cirrus CDN",
    "Meridian Assurance",
    "QuickCert",
)

Issuance = tuple[list[str], Terms]


def _own(hosts: str, issuer: str = _OWN_CA, *, days: int = 90, days_old: int = 0) -> Issuance:
    """The host `@` is the domain itself."""
    names = [f"{host}.{DOMAIN}".removeprefix("@.") for host in hosts.split()]
    return names, Terms(issuer, days, 3600 + days_old * 86_400)


AT_THE_START = [
    _own("@ www", days_old=57),
    _own("api", days_old=54),
    _own("login", days_old=51),
    _own("status", days_old=20),
    _own("cdn", _CDN, days_old=52),
    _own("*.apps", days_old=34),
    _own("loans.apps", days_old=70),
    _own("mail autodiscover", _OFFICE_CA, days=199, days_old=176),  # nobody has renewed it
    _own("partners", _OFFICE_CA, days=199, days_old=40),
    _own("promo", days_old=85),  # it has expired since
]
SINCE: dict[float, Issuance] = {
    11: _own("@ www"),
    8: _own("api"),
    6: _own("cdn", _CDN),
    5: _own("login"),
    4: _own("pr-412.preview"),
    3: (["harborbank-login.example", "www.harborbank-login.example"], Terms(_STRANGER)),
    2: _own("vpn"),
    1: _own("login", _STRANGER, days=47),
    0.25: (["h\u0430rborbank.example".encode("idna").decode()], Terms(_STRANGER)),
}
"""The later certificates, by how many days ago each was logged."""
