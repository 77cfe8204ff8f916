"""Copies topics, group positions and schemas from another cluster, the *source*, into Emberlog, the *target*.

A topic's *copy* names its source in the setting `mirror.source`, which keeps other writers out until the *cut-over*.
The mirror stores nothing of its own: every record has its source's offset, so a copy's end says where to go on.
It only ever reads the source.
"""
