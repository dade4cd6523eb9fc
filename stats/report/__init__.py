"""The report: the paper's tables and figures from whatever runs a store holds. See docs/report.md.

`shapes` finds what the runs vary, `evidence` scores and compares them, and `building` gathers the sections, as the
plain `blocks` that `page`, `text` and `plots` write out.
"""
