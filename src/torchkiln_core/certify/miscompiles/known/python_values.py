"""Python values and side effects that Dynamo captures wrongly."""

from __future__ import annotations

import collections
import random
from typing import Any, Callable

from ..declare import CPU, Results, compiled_and_eager, miscompile

_ISSUES = "https://github.com/pytorch/pytorch/issues"


def _both(program: Callable[[Callable[..., Any]], Any]) -> Results:
    """`program` gets `torch.compile`, and then something that leaves a function as it is."""
    import torch

    return Results(program(torch.compile), program(lambda function, **_: function))


@miscompile(f"{_ISSUES}/176851", CPU)
def stale_class_attribute(device: str) -> Results:
    """a class's attribute keeps the value that it had at the first call"""
    import torch

    def program(wrap: Callable[..., Any]) -> Any:
        class Schedule:
            rate = 1

        scaled, results = wrap(lambda x: x * Schedule.rate), []
        for Schedule.rate in (3, 5):
            results.append(scaled(torch.ones(4)))
        return results

    return _both(program)


@miscompile(f"{_ISSUES}/169253", CPU)
def class_list_unchanged(device: str) -> Results:
    """what is appended to a class's list is lost"""
    import torch

    def program(wrap: Callable[..., Any]) -> Any:
        class Log:
            entries: list[Any] = []  # noqa: RUF012

        wrap(lambda x: Log.entries.append(x + 1))(torch.ones(4))
        return len(Log.entries)

    return _both(program)


@miscompile(f"{_ISSUES}/197811", CPU)
def stale_method_in_closure(device: str) -> Results:
    """closures over different methods of Tensor all run the first one's"""
    import torch

    def applying(method: Any) -> Any:
        return lambda x: method(x, x + 2)

    methods = (torch.Tensor.__add__, torch.Tensor.__mul__)
    return _both(lambda wrap: [wrap(applying(each))(torch.ones(4)) for each in methods])


@miscompile(f"{_ISSUES}/198189", CPU)
def ordered_dict_not_reordered(device: str) -> Results:
    """an OrderedDict keeps its order after move_to_end"""
    import torch

    def touch(recent: Any, x: Any) -> Any:
        recent.move_to_end("first")
        return x + 1

    def program(wrap: Callable[..., Any]) -> Any:
        recent = collections.OrderedDict(first=1, second=2)
        wrap(touch)(recent, torch.ones(4))
        return list(recent.values())

    return _both(program)


@miscompile(f"{_ISSUES}/198064", CPU)
def round_ignores_digits(device: str) -> Results:
    """with dynamic shapes, rounding a size to tens leaves it as it is"""
    import torch

    return compiled_and_eager(lambda x: x * round(len(x), -1), torch.ones(27), dynamic=True)


@miscompile(f"{_ISSUES}/196437", CPU)
def own_generator_repeats(device: str) -> Results:
    """draws from a random.Random repeat once the function is no longer recompiled"""
    import torch

    def program(wrap: Callable[..., Any]) -> Any:
        generator = random.Random(1)
        jitter = wrap(lambda x: x + generator.randint(1, 999))
        return [jitter(torch.zeros(4)) for _ in range(3)]

    return _both(program)
