"""The programs behind the make targets that run on this machine."""
