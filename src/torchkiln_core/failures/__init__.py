"""The kinds of failure, and finding them in a text. The doctor names its findings by these too."""
