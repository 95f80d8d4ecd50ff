"""`make bench`: the release binaries beside their peers, in one run."""
