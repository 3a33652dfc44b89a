//! The signals that end a recording.

use std::{io, time::Duration};

use tokio::{
    select,
    signal::unix::{Signal, SignalKind, signal},
    time::{Instant, sleep_until},
};

use super::inherited::Inherited;

/// How long after a signal ktrail leaves, whatever is unfinished.
const LAST_MOMENT: Duration = Duration::from_millis(1600);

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

    /// Waits for `future`, but not for long after a signal.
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
            sleep_until(signalled + LAST_MOMENT).await;
        };
        select! {
            biased;
            value = future => Some(value),
            () = end => None,
        }
    }
}
