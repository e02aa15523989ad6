"""What `torchkiln check` does inside the user's script. `session.py` is the place to start."""

FOLDER = "TORCHKILN_CHECK"  # the variable that asks for it, and names the folder for the findings
STEPS_FILE = "steps"  # in that folder: after how many calls the script is stopped
