//! Each architecture reads the traces of both with the same output.

#[test]
fn each() {}
