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

/// Shell commands that stop the ktrail which runs them. The signal takes effect only once the main
/// thread gets a CPU, and until then the other threads go on draining the rings.
pub const STOP_KTRAIL: &str =
    "kill -STOP $PPID; while grep -q State:.[RSD] /proc/$PPID/task/*/status; do sleep 0.01; done";
