//! The signals that end a recording.

use std::{io, time::Duration};

use rustix::time::{ClockId, clock_gettime};
use tokio::{
    select,
    signal::unix::{Signal, SignalKind, signal},
    time::{Instant, sleep, sleep_until},
};

use super::inherited::Inherited;

/// How long after a signal ktrail waits for what it cannot hasten, such as a pipe that nobody reads.
const LAST_MOMENT: Duration = Duration::from_millis(1600);
/// ktrail is only waiting if it uses under a hundredth of a CPU for this long.
const IDLE_SPELL: Duration = Duration::from_millis(200);

pub struct Signals {
    streams: Vec<(i32, Signal)>,
    first: Option<(i32, Instant)>,
}

impl Signals {
    pub fn new() -> io::Result<Self> {
        let listen = |number| Ok((number, signal(SignalKind::from_raw(number))?));
        // With a handler, a file-size limit is a failed write and not the end of the process.
        _ = listen(libc::SIGXFSZ)?;
        // Under nohup, a hang-up stays ignored.
        let hang_up = Some(libc::SIGHUP).filter(|&number| !Inherited::get().ignores(number));
        let numbers = [libc::SIGINT, libc::SIGTERM, libc::SIGQUIT].into_iter().chain(hang_up);
        Ok(Self { streams: numbers.map(listen).collect::<io::Result<_>>()?, first: None })
    }

    /// The first signal, if one has come.
    pub fn number(&self) -> Option<u8> {
        self.first.map(|(number, _)| number as u8)
    }

    /// Returns when the first signal came.
    pub async fn next(&mut self) -> Instant {
        let number = std::future::poll_fn(|context| {
            let mut streams = self.streams.iter_mut();
            let number = streams.find_map(|(number, stream)| {
                stream.poll_recv(context).is_ready().then_some(*number)
            });
            number.map_or(std::task::Poll::Pending, std::task::Poll::Ready)
        });
        let number = number.await;
        self.first.get_or_insert((number, Instant::now())).1
    }

    /// Waits for `future`, but after a signal only briefly, or while ktrail is still at work: on a
    /// slow machine, finishing a trace can take longer.
    pub async fn before_the_end<T>(
        &mut self,
        future: impl Future<Output = T>,
        on_signal: impl FnOnce(),
    ) -> Option<T> {
        let end = async {
            let signalled = match self.first {
                Some((_, at)) => at,
                None => self.next().await,
            };
            on_signal();
            sleep_until(signalled + LAST_MOMENT - IDLE_SPELL).await;
            until_idle().await;
        };
        select! {
            biased;
            value = future => Some(value),
            () = end => None,
        }
    }
}

async fn until_idle() {
    let used = || Duration::try_from(clock_gettime(ClockId::ProcessCPUTime)).unwrap_or_default();
    loop {
        let before = used();
        sleep(IDLE_SPELL).await;
        if used().saturating_sub(before) < IDLE_SPELL / 100 {
            return;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::{future::pending, thread};

    use tokio::{runtime::Builder, sync::oneshot, time::timeout};

    use super::*;

    #[test]
    fn after_a_signal_work_is_finished_and_a_mere_wait_is_given_up() {
        Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
            let signalled = Instant::now();
            let mut signals = Signals { streams: vec![], first: Some((libc::SIGINT, signalled)) };
            let (done, work) = oneshot::channel();
            thread::spawn(move || {
                while signalled.elapsed() < LAST_MOMENT + 2 * IDLE_SPELL {}
                done.send("whole")
            });
            assert_eq!(signals.before_the_end(work, || ()).await, Some(Ok("whole")));
            let wait = signals.before_the_end(pending::<()>(), || ());
            assert_eq!(timeout(Duration::from_secs(60), wait).await, Ok(None));
        });
    }
}
