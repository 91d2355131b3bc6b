//! Whole-product tests on the real kernel: one binary, to link once, with a module per topic.

mod bad_input;
mod commands;
mod demo;
mod doctor;
mod fabric;
mod installed;
mod lab;
mod lab_command;
mod nics;
mod outcome;
mod package;
mod prometheus;
mod service;
mod striping;
mod switch_tagged;
