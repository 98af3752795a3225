"""Log entries with chosen names and addresses."""

import random
import time
from ipaddress import ip_address

from ctingest_certificates.x509 import der
from ctingest_demo.certificates import MIDNIGHT, LogEntry, leaf_of, make_entry, tlv
from tests.ct_source.decode.test_certificate import attribute, certificate, extension

_STARTED = time.time()
POISON = tlv(0x30, tlv(0x06, der.oid("1.3.6.1.4.1.11129.2.4.3")), b"\1\1\xff", tlv(0x04, b"\5\0"))


def made(*names, serial=1, addresses=(), extra=b""):
    """A certificate that expires in 2049."""
    listed = [tlv(0x82, name.encode()) for name in names]
    listed += [tlv(0x87, ip_address(each).packed) for each in addresses]
    extensions = extension(17, tlv(0x30, *listed)) + extra
    found = certificate(serial=serial.to_bytes(9), subject=b"", extensions=extensions)
    return found.replace(tlv(0x17, b"700101000002Z"), tlv(0x17, b"490101000000Z"))


def misleading():
    """Its issuer imitates another, its serial number is -1, and its expiry is in month 13."""
    parts = der.elements(der.first(made("a.test")))
    fields = der.elements(parts[0][1])
    fields[1] = der.INTEGER, b"\xff"
    fields[3] = der.SEQUENCE, attribute(10, b"Evil/CN=R11") + attribute(3, b"Evil CA")
    parts[0] = der.SEQUENCE, der.join(fields).replace(b"490101", b"491301")
    return der.encode(der.SEQUENCE, der.join(parts))


def entry(*names, time=MIDNIGHT, **details):
    return LogEntry(leaf_of(time, made(*names, **details)), None, ())


def precertificate(*names, time=MIDNIGHT, **details):
    tbs = der.encode(der.SEQUENCE, der.first(der.first(made(*names, **details))))
    return LogEntry(leaf_of(time, tbs, bytes(32)), made(*names, extra=POISON, **details), ())


def issued(*names, age=0):
    """Like a real one, and logged that many seconds ago. The names decide the rest."""
    return make_entry(random.Random(str(names)), round(_STARTED - age) * 1000, names=names)


def dated(*names, age=0, days=90, by="Good CA", intermediate="R1"):
    """Issued and logged `age` days ago, to last for `days`, with a key of its own."""
    start, rng = round(_STARTED - age * 86_400), random.Random(str((names, age, days, by)))
    times = (time.strftime("%y%m%d%H%M%SZ", time.gmtime(t)) for t in (start, start + days * 86_400))
    parts = der.elements(der.first(made(*names, serial=rng.getrandbits(63))))
    fields = der.elements(parts[0][1])
    fields[3] = der.SEQUENCE, attribute(10, by.encode()) + attribute(3, intermediate.encode())
    fields[4] = der.SEQUENCE, b"".join(tlv(0x17, each.encode()) for each in times)
    fields[6] = der.SEQUENCE, fields[6][1][:-32] + rng.randbytes(32)
    parts[0] = der.SEQUENCE, der.join(fields)
    return LogEntry(leaf_of(start * 1000, der.encode(der.SEQUENCE, der.join(parts))), None, ())


def random_name(rng: random.Random):
    """From few labels, so that names collide. One in five is malformed."""
    labels = [*rng.choices(["a", "b", "ab", "www", "xn--bcher-kva"], k=rng.randrange(1, 4)), "test"]
    if rng.random() < 0.3:
        labels[rng.choice([0, 0, rng.randrange(len(labels))])] = rng.choice(["*", "*", "w*", "?"])
    forms = ["https://{}/", " {} ", "{}.", "{}\0.b.test", "Ü.{}", "x" * 200 + ".{}", "{}/a.test"]
    name = (rng.choice(forms) if rng.random() < 0.2 else "{}").format(".".join(labels))
    return name.upper() if rng.random() < 0.1 else name


def random_pattern(rng: random.Random):
    labels = [*rng.choices(["a", "b", "ab", "www", "bücher"], k=rng.randrange(4)), "test"]
    forms = ["{}", "{}", ".{}", ".{}", "*.{}", "w*.{}", "*{}", "*üch*", "a*", "x" * 200 + ".{}"]
    return rng.choice(forms).format(".".join(labels))
