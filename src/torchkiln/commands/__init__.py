"""The host's commands. Each imports what it needs, so that a cluster loads nothing of the build."""
