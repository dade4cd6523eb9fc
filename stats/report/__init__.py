"""The report: the paper's tables and figures from whatever runs a store holds. See docs/report.md.

`variations` finds what the runs vary, `accuracies` scores and compares them, and `building` gathers the sections, as
the plain `blocks` that `page`, `text`, `latex` and `plots` write out.
"""
