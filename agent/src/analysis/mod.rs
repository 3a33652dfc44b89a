//! Folds over events. Nothing here does I/O, so each works alike on a file and on a live system.

pub mod overview;
