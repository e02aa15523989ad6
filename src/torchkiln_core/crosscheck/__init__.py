"""The cross-check: a new graph is compared with its own eager graph, and replaced if it is wrong.

`checked.py` is the place to start. The compiled code runs only for the job's own calls: a run of
ours would take part in its CUDA graphs, and would decide how its backward pass is compiled.
"""
