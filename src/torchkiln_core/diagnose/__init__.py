"""The commands that say what is wrong, or what was done: doctor, explain, why and patches."""
