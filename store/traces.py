"""The former name of `store.trace`."""

from store.trace import Trace, get_trace, get_traces, remove_user_label

__all__ = ["Trace", "get_trace", "get_traces", "remove_user_label"]
