"""Contract tests: the names and formats that the release exposes to users or writes to the ledger.

A later release may add names, so each test asserts that the released set is a subset of the current one. If a test
fails after a rename, restore the external name in the code; do not edit the snapshot in `release/`.
"""
