"""`ctingest show`, which finds one certificate and describes it in full."""
