"""These decide how transactions and sinks move from state to state. They are given the time, and do no I/O."""
