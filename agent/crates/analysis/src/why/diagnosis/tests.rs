//! Each kind of finding and each verdict, on made-up traces.
