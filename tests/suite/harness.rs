//! What every test of the suite imports.

pub use ktrail_tests::*;
pub use ktrail_trace::testing::skipped;

/// A test's folder, if this machine can be traced. A VM always can.
macro_rules! tracing {
    () => {
        if $crate::harness::can_trace() {
            $crate::harness::Lab::new()
        } else {
            return $crate::harness::skipped("it needs root and a kernel with BTF");
        }
    };
}
pub(crate) use tracing;
