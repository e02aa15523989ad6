"""Whether a compiled result is right: for the cross-check, `check` and certificates alike."""
