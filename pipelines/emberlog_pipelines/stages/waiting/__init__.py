"""A record waits for an answer that comes through the log, or for its deadline.

Vocabulary:

- A record's *case* says which of its checks have not started, and what it waits for.
- An *answer* is an awaited event, the result of a call, a person's decision, or a deadline that has passed.
- A record waits in the *room* of the last operator, in the bucket that its *route* chooses: the hash of the key by
  which it got there. Calls and decisions carry the route. An event has only the id, so the admit stage adds the route.
- A *tick* is a time that the driver writes to the log. Nothing else passes a deadline. Each bucket says with an *alarm*
  when it needs one.
- The *horizon* is the least time of the partitions that a round left behind. A later answer is deferred, since records
  and answers that were logged before it may be unread.
- A keyed or a frame validator can't run in the last operator. A record that needs one after a wait *circles*: it goes
  through the topic of retries, and is admitted again.

Rules:

- Records and answers take effect in order of time, so no batch cut changes who gets the last of a pool. The exception
  is a record that circles: it takes its turn when it is back, at a time that the log keeps for a replay.
- A wait's first answer counts, if it was logged by the deadline. The source reads events before ticks.
- A record circles only while it waits for nothing.
- A shadow check starts to wait, or sends the record round, only when the record has its status.
"""
