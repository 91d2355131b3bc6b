//! Whole-product tests on the real kernel: one binary, to link once, with a module per topic.

mod bad_input;
mod bpf;
mod checks;
mod coexistence;
mod commands;
mod demo;
mod devices;
mod doctor;
mod fabric;
mod installed;
mod lab;
mod lab_command;
mod nics;
mod outcome;
mod package;
mod plain_hosts;
mod prometheus;
mod restarts;
mod service;
mod striping;
mod switch_tagged;
mod wiring;
mod xdp;
