"""What the formats in Confluent's framing share: the frame itself, and the ways between records and Arrow's buffers."""
