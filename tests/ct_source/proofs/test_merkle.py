"""Proof code against the recursive definitions, and against real logs' heads and proofs."""

import base64
import csv
import json
import random
import re
from dataclasses import replace

import pytest
import trio

from ctingest_ct_source.loglists.parse import parse_list
from ctingest_ct_source.model.tree_head import parse_head
from ctingest_ct_source.proofs import merkle
from ctingest_ct_source.proofs.proof import ProofResult, indexes, prove
from ctingest_ct_source.protocols.rfc6962_proofs import parse_proof
from ctingest_demo.tree import Tree


def flipped(data, rng):
    at = rng.randrange(len(data))
    return data[:at] + bytes([data[at] ^ 1 << rng.randrange(8)]) + data[at + 1 :]


@pytest.mark.parametrize("seed", range(5))
def test_roots_and_proofs_equal_the_recursive_definitions(seed):
    rng = random.Random(seed)
    leaves = [rng.randbytes(4) for _ in range(130)]
    tree, hashes = Tree(leaves), merkle.leaf_hashes(leaves)
    assert merkle.root_of([]) == tree.root(0, 0)
    for size in [1, 2, 64, *rng.sample(range(1, 131), 40)]:
        root, index, old = tree.root(0, size), rng.randrange(size), rng.randrange(1, size + 1)
        assert merkle.root_of(hashes[:size]) == root
        shown = merkle.nodes_from_inclusion_proof(
            (index, index + 1), hashes[index], tree.inclusion(index, 0, size), size
        )
        assert (0, size) in shown
        assert all(value == tree.root(*node) for node, value in shown.items())
        if old < size:
            shown = merkle.nodes_from_consistency_proof(
                old, tree.root(0, old), tree.consistency(old, 0, size), size
            )
            assert shown[0, size] == root
            assert merkle.fold([shown[n] for n in merkle.cover((0, size), 0, old)]) == tree.root(
                0, old
            )


@pytest.mark.parametrize("seed", range(5))
def test_just_the_changed_leaves_of_any_span_are_contradicted(seed):
    rng = random.Random(seed)
    leaves = [rng.randbytes(4) for _ in range(200)]
    tree = Tree(leaves)

    class Honest:
        async def hash_of(self, node, leaves, effort):
            return tree.root(*node)

    for _ in range(30):
        log, size = Honest(), rng.randrange(1, 201)
        log.head = parse_head(b'{"tree_size": %d}' % size)
        start, stop = sorted(rng.sample(range(size + 1), 2))
        changed = {index for index in range(start, stop) if rng.random() < rng.choice([0, 0.1])}
        hashes = merkle.leaf_hashes([leaves[i] + b"!" * (i in changed) for i in range(start, stop)])
        trio.run(prove, log, start, hashes, verdict := ProofResult())
        found = [
            {i for span in indexes(nodes).spans() for i in range(*span)}
            for nodes in vars(verdict).values()
        ]
        assert found == [set(range(start, stop)) - changed, changed]


@pytest.fixture
def signed(real):
    """Each captured head, with its log's key."""
    listed = [
        each.log for path in real.glob("loglists/*.json") for each in parse_list(path.read_bytes())
    ]
    keys = {log.url: log.key for log in listed}
    found = []
    with (real / "MANIFEST.tsv").open() as manifest:
        for row in csv.DictReader(manifest, delimiter="\t"):
            path = real / row["local_file"]
            if path.parent.name == "checkpoints":
                found.append(
                    (path.read_bytes(), base64.b64decode(re.search(r"key (\S+)", row["check"])[1]))
                )
            elif path.parent.name == "sth":
                bodies = (
                    path.read_bytes().splitlines()
                    if path.suffix == ".jsonl"
                    else [path.read_bytes()]
                )
                found += [(body, keys[row["log"].rstrip("/")]) for body in bodies]
    return found


def test_real_heads_verify_and_fail_with_one_bit_changed(signed):
    rng = random.Random(0)
    assert len(signed) == 3 + 4 + 909
    for body, key in signed:
        head = parse_head(body)
        assert head.is_signed_by(key)
        for changed in (
            replace(head, size=head.size ^ 1 << rng.randrange(30)),
            replace(head, root=flipped(head.root, rng)),
            replace(
                head, signatures=[replace(s, timestamp=s.timestamp ^ 1) for s in head.signatures]
            ),
            replace(
                head,
                signatures=[
                    replace(s, value=flipped(s.value or b"0", rng)) for s in head.signatures
                ],
            ),
        ):
            assert not changed.is_signed_by(key)


@pytest.mark.parametrize(
    ("proof", "head", "claim"),
    [
        ("argon2020_inclusion_10000", "argon2020", "argon2020_10000"),
        ("argon2025h2_inclusion_912557348", "argon2025h2_sth_0506", "argon2025h2_912557348"),
        ("argon2025h1_consistency", "argon2025h1_sth2906", "argon2025h1_sth2806"),
        ("argon2020_consistency_3654490_961984011", "argon2020", None),
    ],
)
def test_real_proofs_verify_and_fail_with_one_bit_changed(real, proof, head, claim):
    index, path = parse_proof((real / f"heads/proofs/{proof}.json").read_bytes())
    head = parse_head((real / f"heads/sth/{head}.json").read_bytes())
    if index >= 0:
        (entry,) = json.loads((real / f"rfc6962/responses/{claim}.json").read_text())["entries"]
        (value,) = merkle.leaf_hashes([base64.b64decode(entry["leaf_input"])])
    elif claim:
        old = parse_head((real / f"heads/sth/{claim}.json").read_bytes())
        size, value = old.size, old.root
    else:
        size, value = 3654490, base64.b64decode("AuIZ5V6sDUj1vn3Y1K85oOaQ7y+FJJKtyRTl1edIKBQ=")

    def holds(value, *path):
        if index >= 0:
            return (
                merkle.nodes_from_inclusion_proof((index, index + 1), value, path, head.size)[
                    0, head.size
                ]
                == head.root
            )
        shown = merkle.nodes_from_consistency_proof(size, value, path, head.size)
        old_root = merkle.fold([shown[node] for node in merkle.cover((0, head.size), 0, size)])
        return (shown[0, head.size], old_root) == (head.root, value)

    parts, rng = [value, *path], random.Random(0)
    assert holds(*parts)
    for at, part in enumerate(parts):
        assert not holds(*parts[:at], flipped(part, rng), *parts[at + 1 :])
