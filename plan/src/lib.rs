//! The planner. Internal to Braid: the `braid` command is the stable interface.
