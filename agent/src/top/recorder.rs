//! The recording that `top`'s r key starts and stops. Its failure does not end `top`.

use std::{
    path::Path,
    sync::{Arc, atomic::Ordering::Relaxed},
};

use anyhow::Result;
use ktrail_trace::{Event, Flow, Halt, Observer, Tracker, ignore_done, store::Writer};

use crate::{
    output::{Output, Outputs},
    top::{Controls, terminal::Remote},
};

pub struct Recorder {
    controls: Arc<Controls>,
    screens: Remote,
    open: Option<(Writer<Output>, String)>,
}

impl Recorder {
    pub fn new(controls: Arc<Controls>, screens: Remote) -> Self {
        Self { controls, screens, open: None }
    }

    fn tell(&self, notice: String) {
        *self.controls.notice() = notice;
        self.screens.redraw();
    }

    fn start(&mut self, tracker: &Tracker) -> Result<()> {
        let stem = jiff::ZonedDateTime::now().strftime("ktrail-%Y%m%d-%H%M%S").to_string();
        let mut names =
            std::iter::once(format!("{stem}.ktr")).chain((2..).map(|n| format!("{stem}-{n}.ktr")));
        let name = names.find(|name| !Path::new(name).exists()).unwrap_or_default();
        let meta = tracker.meta.starting_at(tracker.now);
        let mut outputs = Outputs::default();
        let mut writer = Writer::new(outputs.create(Path::new(&name))?, &meta)?;
        writer.write_checkpoint(tracker)?;
        outputs.commit()?;
        self.tell(format!("recording to {name}"));
        self.open = Some((writer, name));
        Ok(())
    }

    fn abandon(&mut self, error: anyhow::Error) {
        self.open = None;
        self.controls.record.store(false, Relaxed);
        self.tell(format!("{error:#}"));
    }

    pub fn stop(&mut self) {
        if let Some((writer, name)) = self.open.take() {
            self.tell(
                writer.finish().map_or_else(|error| error.to_string(), |_| format!("wrote {name}")),
            );
        }
    }
}

impl Observer for Recorder {
    #[inline]
    fn event(&mut self, event: &Event, tracker: &Tracker) -> Flow {
        if let Some((writer, _)) = &mut self.open
            && let Err(Halt::Failed(error)) = writer.event(event, tracker)
        {
            self.abandon(error.into());
        }
        Ok(())
    }

    fn batch_ended(&mut self, tracker: &Tracker) -> Flow {
        let result = match (&mut self.open, self.controls.record.load(Relaxed)) {
            (Some((writer, _)), true) => {
                ignore_done(writer.batch_ended(tracker)).map_err(Into::into)
            }
            (None, true) => self.start(tracker),
            (_, false) => {
                self.stop();
                Ok(())
            }
        };
        if let Err(error) = result {
            self.abandon(error);
        }
        Ok(())
    }
}
