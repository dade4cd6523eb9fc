"""The report: tables and figures from whatever runs a database holds.

1. ``variations`` finds what the runs vary, and the baseline of each.
2. ``evidence`` scores every arm and compares it with its baseline, once.
3. Each function in ``sections/`` turns that into tables and figures, with help from ``rows``, ``charts`` and ``paper``.
4. ``building`` gathers the sections into a `Report`, a plain value that ``blocks`` defines. ``numbering`` numbers them.
5. ``files`` writes it in the formats that were asked for, using ``latex`` and ``plots``.
"""
