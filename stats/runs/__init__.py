"""The statistics on stored runs.

``pairing`` chooses the runs that a user means, and ``joining`` lines up their scores problem by problem. Then
``comparison``, ``sweep``, ``studies``, ``failures`` and ``signals`` each answer one kind of question about them.
"""
