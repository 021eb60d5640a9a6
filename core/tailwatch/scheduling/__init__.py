"""All serving policy, as one state machine with no clock, I/O or randomness.

`scheduler.Scheduler` takes the events of `messages` and returns its commands, so the live server
and a simulator run the same decisions.
"""
