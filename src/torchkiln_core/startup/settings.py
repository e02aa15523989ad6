"""How the repairs change variables. Each change is noted with its reason."""

from __future__ import annotations

from collections.abc import MutableMapping
from dataclasses import dataclass, field
from typing import Callable, NamedTuple

from .inherited import Inherited


class Change(NamedTuple):
    repair: str
    name: str | None  # a variable, or None for a warning
    value: str | None  # None unsets it
    why: str
    loud: bool  # the user's own setting is replaced, or they should know


@dataclass
class Settings:
    env: MutableMapping[str, str]
    inherited: Inherited
    repair: str = ""  # the one that is running
    changes: list[Change] = field(default_factory=list)

    def users(self, name: str) -> str | None:
        """The variable's value if the user set it.

        A value that a parent process's repairs supplied does not count: each rank decides for
        itself.
        """
        value = self.env.get(name)
        return None if value is None or self.inherited.knows("set", name, value) else value

    def change(self, name: str, value: str, why: str, *, loud: bool = True) -> None:
        """Set a variable for good: child processes take it for the user's."""
        self.env[name] = value
        self.changes.append(Change(self.repair, name, value, why, loud))

    def supply(self, name: str, value: str, why: str, *, loud: bool = False) -> None:
        """Set a variable that child processes decide afresh."""
        self.change(name, value, why, loud=loud)
        self.inherited.remember("set", name, value)

    def settle(
        self, name: str, value: str, why: str, find_problem: Callable[[str], str | None]
    ) -> None:
        """Supply `value` if the variable is unset, or with a message if the user's value fails."""
        theirs = self.users(name)
        if theirs is None:
            self.supply(name, value, why)
        elif problem := (find_problem(theirs) if theirs else "is empty"):
            self.supply(name, value, f"{name}={theirs} {problem}", loud=True)

    def unset(self, name: str, why: str, *, loud: bool = True) -> None:
        del self.env[name]
        self.changes.append(Change(self.repair, name, None, why, loud))

    def withdraw(self, name: str, why: str) -> None:
        """Unset what a parent's repairs set, where it no longer fits."""
        if name in self.env and self.users(name) is None:
            self.unset(name, why, loud=False)

    def prepend(self, name: str, entry: str, why: str) -> None:
        self.change(name, ":".join(filter(None, [entry, self.env.get(name)])), why)

    def warn(self, text: str) -> None:
        self.changes.append(Change(self.repair, None, "", text, True))
