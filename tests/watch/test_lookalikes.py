import random

import pyarrow as pa
import pytest

from ctingest_certificates.patterns.lookalikes.brands import Lookalikes
from ctingest_certificates.patterns.names import readings_of, to_ascii
from ctingest_watch.certificate import Certificate
from ctingest_watch.rules.matcher import Matcher

ITEMS = ["~paypal.com", "~microsoft.com", "~chase.com", "~visa.com", "~hp.com", "~xn--bcher-kva.de"]
MATCHER = Matcher([*ITEMS, ".paypal.de"])
CASES = {
    "other_suffix": "paypal.net www.paypal.co.uk *.paypal.github.io hp.net",
    "confusable": "paypa1.com paypai.org rnicrosoft.com micr0soft.com pàypal.com bucher.de "
    "p\u0430yp\u0430l.com \u043c\u0456crosoft.com v1sa.com",
    "typo": "paypall.com papal.com payqal.net pyapal.com pay-pal.com pay.pal.com icrosoft.com "
    "pay中al.com chasse.com",
    "contains": "paypal.com.evil.net secure-paypal.com mypaypa1shop.org pay.pal.evil.net "
    "visa-login.net chase.evil.net paypal.com\0.evil.net",
    None: "paypal.com *.paypal.com a.b.paypal.com paypal.de purchase.com advisa.com hq.com "
    "vista.com chasse.net hp-shop.com paypxx.com pay.net com",
}


@pytest.mark.parametrize(
    ("name", "rule"), [(name, rule) for rule, text in CASES.items() for name in text.split(" ")]
)
def test_the_rule_that_fires(name, rule):
    names = [to_ascii(name)]
    found = MATCHER.matches(Certificate("log", 0, all_domains=names))
    assert {match.rule for match in found if match.rule} == {rule} - {None}
    assert rule is None or any(term(pa.array([names]))[0] for term in MATCHER.terms)


def test_a_brand_in_the_public_suffix_is_no_lookalike():
    assert not list(Lookalikes(["github.com"]).matches("someone.github.io"))


def test_the_quick_filter_drops_no_match():
    rng, lookalikes = random.Random(0), Lookalikes(item[1:] for item in ITEMS)
    pieces = ["pay", "pal", "pa1", "hp", "visa", "chase", "l", ".", ".", "-", "ü", "\n", "*", "w"]
    names = ["".join(rng.choices(pieces, k=rng.randrange(5))) + ".net" for _ in range(3000)]
    expected = [
        at
        for at, name in enumerate(names)
        if any(any(lookalikes.matches(reading)) for reading in readings_of(name))
    ]
    assert len(expected) > 300
    assert lookalikes.hits(pa.array(names)).tolist() == expected
