//! Whole-product tests on the real kernel: one binary, to link once, with a module per topic.

mod lab;
mod striping;
