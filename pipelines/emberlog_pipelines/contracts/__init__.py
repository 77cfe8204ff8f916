"""Data contracts as validators: the CEL conditions of a registered schema, run by confluent-kafka's executors.

A record is *written* with the schema that its frame names, and judged by the conditions of the *ruling* schema. The
*floor* is the oldest version of the subject that may rule. A record's own version rules if it is the floor or later,
and otherwise the floor does. A version never changes, so whatever is registered afterwards, a replay agrees.
"""
