"""The command `check`: run a script with `check_in_job` inside it, and report."""
