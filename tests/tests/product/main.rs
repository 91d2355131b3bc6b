//! Whole-product tests on the real kernel: one binary, to link once, with a module per topic.

mod demo;
mod fabric;
mod lab;
mod lab_command;
mod bad_input;
mod commands;
mod doctor;
mod lab;
mod outcome;
mod prometheus;
mod striping;
mod switch_tagged;
