"""Merkle proofs, and verifying and storing signed tree heads."""
