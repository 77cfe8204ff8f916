"""The three stateful steps of a validation, in plain Python: admit, judge and settle.

Admit drops repeated ids and makes dead letters of what can't be read. Judge runs the stateless, frame and keyed
validators. Settle keeps the records that wait, runs the reserving validators, and gives each record its status.

Vocabulary:

- A *check* is a validator under its name, and a *finding* is its verdict on one record. A check may run as several
  *parts*, as an expectation suite does. Their findings are merged into one.
- An *operator* is one or more neighbouring stages that run together, because no record changes its bucket between them.
- A *bucket* is a fixed share of an operator's keys, with a state store of its own. Admit chooses a record's bucket by
  its id, judge by its lane's key, and settle by its pool. The operators and the number of buckets are the *shape*.
- A *lane* is the keyed validators that share a key. When lanes lie in different buckets, each gets a copy of the
  record, and settle joins the copies again. The first lane also runs the validators that have no state.
- A *pool* is a reserving validator's state for one value of its key. The *events* of a feed change it too.
- A *round* is the input of one micro-batch. A batch that replays history holds many rounds, which run in order.
- A *parcel* is many messages for one bucket, packed into one Spark row.

Rules:

- A stage depends only on its input and its state, never on a clock or an outside call. A replay therefore gives the
  verdicts that were published.
- No verdict depends on the shape.
- A stage is given all of a bucket's messages at once and in any order, and puts them in log order itself.
- A record reaches the settle stage in the batch that read it. Only there can it wait: see `waiting`.
- An exception from a validator is that record's ERROR, and undoes the validator's changes to its state. Any other
  exception fails the batch, so that nothing of it is committed.
- The names and contents of pages, `hash_of`, `UnfinishedRecord` and `Case` are stored formats. Messages are not.
"""
