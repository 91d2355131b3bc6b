//! The lab. Internal to Braid: the `braid` command is the stable interface.
