"""Writes in place that land in the wrong order, or in the wrong elements."""

from __future__ import annotations

from typing import Any

from ..declare import CPU, GPU, Results, compiled_and_eager, miscompile


# Not on the GPU: there it is a race, and could come out right by chance.
@miscompile("https://github.com/pytorch/pytorch/issues/197829", CPU)
def shift_through_clone(device: str) -> Results:
    """shifting a tensor in place through a clone reads rows that are already overwritten"""
    import torch

    def age(history: Any) -> Any:
        older = history[:-2].clone()
        history[2:] = older
        return history

    return compiled_and_eager(age, torch.randn(16, 1024))


@miscompile("https://github.com/pytorch/pytorch/issues/198131")
def copy_sees_later_update(device: str) -> Results:
    """a copy of an input receives the values of a later update to that input"""
    import torch

    def back_up_and_decay(backup: Any, weights: Any) -> Any:
        backup[0:, :] = weights[0:, :]
        weights.mul_(0.5)
        return backup, weights

    backup, weights = torch.randn(5, 8, device=device), torch.randn(5, 8, device=device)
    return compiled_and_eager(back_up_and_decay, backup, weights)


@miscompile("https://github.com/pytorch/pytorch/issues/198094")
def scatter_result_overwritten(device: str) -> Results:
    """the result of slice_scatter shares its input's memory, so clearing the input clears it"""
    import torch

    def flush(pending: Any, last_rows: Any) -> Any:
        batch = pending.slice_scatter(last_rows, dim=0, start=4)
        pending.zero_()
        return batch

    pending, last_rows = torch.randn(6, 8, device=device), torch.randn(2, 8, device=device)
    return compiled_and_eager(flush, pending, last_rows)


@miscompile("https://github.com/pytorch/pytorch/issues/198102")
def unfold_write_zeroes_gaps(device: str) -> Results:
    """a write through unfold's windows zeroes the elements between the windows"""
    import torch

    def amplify_windows(signal: Any) -> Any:
        signal.unfold(0, 2, 6).mul_(3)
        return signal

    return compiled_and_eager(amplify_windows, torch.randn(20, device=device))


@miscompile("https://github.com/pytorch/pytorch/issues/138908")
def repeated_index_update(device: str) -> Results:
    """x[i] += x[i] updates a row twice when the index names it twice"""
    import torch

    def double_rows(table: Any, rows: Any) -> Any:
        table[rows] += table[rows]
        return table

    rows = torch.tensor([2, 0, 2], device=device)
    return compiled_and_eager(double_rows, torch.randn(4, 32, device=device), rows)


@miscompile("https://github.com/pytorch/pytorch/issues/114464")
def clone_before_reshape_dropped(device: str) -> Results:
    """a clone before a reshape is dropped, so an indexed write changes the original"""
    import torch

    def swap_corners(boxes: Any) -> Any:
        swapped = boxes.clone().reshape(-1, 4)
        swapped[:, [1, 3]] = swapped[:, [3, 1]]
        return swapped, boxes

    return compiled_and_eager(swap_corners, torch.randn(8, device=device))


@miscompile("https://github.com/pytorch/pytorch/issues/115071")
def complex_add_overwrites_input(device: str) -> Results:
    """adding complex tensors overwrites an input with the sum"""
    import torch

    def double(spectrum: Any) -> Any:
        return spectrum + spectrum, spectrum

    return compiled_and_eager(double, torch.randn(24, dtype=torch.complex64, device=device))


@miscompile("https://github.com/pytorch/pytorch/issues/198280", GPU)
def transpose_in_place(device: str) -> Results:
    """writing matrices back transposed, through a clone, races with its own reads"""
    import torch

    def transpose(matrices: Any) -> Any:
        return matrices.copy_(matrices.mT.clone())

    # Each matrix spans many blocks of threads, so the race is lost every time.
    return compiled_and_eager(transpose, torch.randn(16, 1024, 1024, device=device))
