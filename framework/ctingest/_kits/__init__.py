"""The conformance kits, which `ctingest.testing` exports."""
