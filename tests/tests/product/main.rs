//! Whole-product tests on the real kernel: one binary, to link once, with a module per topic.

mod bad_input;
mod commands;
mod demo;
mod doctor;
mod fabric;
mod lab;
mod lab_command;
mod outcome;
mod prometheus;
mod striping;
mod switch_tagged;
