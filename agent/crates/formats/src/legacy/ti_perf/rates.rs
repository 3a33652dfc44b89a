//! The realtime analysis: how many buffers a second pass in each stream of a log.

use std::io::{self, Write};

use super::{
    MICROS,
    ini::{Analysis, Detail},
    record::{Buffer, Direction, FourCc, Header, Module, Record, Route, boundary},
    shots::Shots,
    statistics::Sums,
    text::figure,
};

const IDS: [&[u8; 4]; 8] = [b"CAM_", b"CAMT", b"VP__", b"VP_T", b"VD__", b"VD_T", b"VE__", b"VE_T"];
const MOST_STREAMS: usize = 10;
/// A stream counts once it has had this many intervals in a row.
const STEADY_RUN: u64 = 10;
/// Stands for the size of encoded data, which varies.
const ANY_SIZE: u32 = 0xbe_efed;

/// The bits of `rt_debug`.
const DIFFERENCES: u32 = 2;
const KEEP_SLOW: u32 = 4;
const DECISIONS: u32 = 256;

struct Stream {
    /// What its buffers have in common. The addresses are 0.
    key: Buffer,
    /// Events that are still only to set the clock.
    warm_up: u8,
    latest: u64,
    intervals: Sums,
    window: Sums,
    window_start: u64,
    run: u64,
    window_rates: Sums,
}

/// What the lines about all streams share.
struct Context {
    id: FourCc,
    start: u64,
    settings: Analysis,
}

pub struct Realtime {
    context: Context,
    /// Whether the log is in its steady state; None if all of it counts.
    gate: Option<bool>,
    streams: Vec<Stream>,
    shots: Option<Shots>,
}

impl Realtime {
    /// None if the analysis does not know the log's component.
    pub fn new(header: &Header, settings: Analysis) -> Option<Self> {
        let Header { id, start, .. } = *header;
        IDS.contains(&&id.0).then(|| Self {
            context: Context { id, start, settings },
            gate: (id.0[3] == b'T').then_some(false),
            streams: Vec::new(),
            shots: (id.0 == *b"CAMT").then(|| Shots::new(settings.debug != 0)),
        })
    }

    pub fn record(&mut self, now: u64, record: &Record, out: &mut impl Write) -> io::Result<()> {
        const STEADY_ENDS: u32 = boundary::STEADY | boundary::COMPLETED;
        let context = &self.context;
        match (record, self.gate) {
            (Record::Boundary(boundary::STEADY), Some(false)) => {
                self.gate = Some(true);
                for stream in &mut self.streams {
                    (stream.window, stream.run) = (Sums::default(), 0);
                }
            }
            (Record::Boundary(STEADY_ENDS), Some(true)) => {
                self.gate = Some(false);
                for stream in &mut self.streams {
                    if stream.run >= STEADY_RUN || stream.window.count > 0 && context.has(KEEP_SLOW)
                    {
                        stream.close_window(context, out)?;
                    }
                }
            }
            (Record::Buffer(buffer), gate) => {
                self.shots.iter_mut().try_for_each(|shots| shots.buffer(now, buffer, out))?;
                if gate != Some(false)
                    && context.counts(buffer)
                    && let Some(slot) = self.slot(buffer)
                {
                    self.streams[slot].event(now, &self.context, out)?;
                }
            }
            (Record::Done, _) if context.settings.summary => {
                self.streams.iter().try_for_each(|stream| stream.summary(context, out))?;
                self.shots.iter().try_for_each(|shots| shots.summary(out))?;
            }
            _ => {}
        }
        Ok(())
    }

    fn slot(&mut self, buffer: &Buffer) -> Option<usize> {
        let size = if self.context.is_encoded(buffer) { ANY_SIZE } else { buffer.size };
        let key = Buffer { size, address: 0, second: buffer.second.and(Some(0)), ..*buffer };
        if let Some(slot) = self.streams.iter().position(|stream| stream.key == key) {
            return Some(slot);
        }
        let (warm_up, empty) = (if self.gate.is_some() { 1 } else { 5 }, Sums::default());
        let (intervals, window, window_rates) = (empty, empty, empty);
        let new = Stream {
            key,
            warm_up,
            latest: 0,
            intervals,
            window,
            window_start: 0,
            run: 0,
            window_rates,
        };
        if self.streams.len() < MOST_STREAMS {
            self.streams.push(new);
            return Some(self.streams.len() - 1);
        }
        let counts = self.streams.iter().map(|stream| stream.intervals.count);
        let (_, slot) = counts.zip(0..).min().filter(|fewest| fewest.0 >= 2)?;
        self.streams[slot] = new;
        Some(slot)
    }
}

impl Context {
    fn has(&self, flag: u32) -> bool {
        self.settings.debug & flag != 0
    }

    fn counts(&self, buffer: &Buffer) -> bool {
        let (Route::Own(_, module) | Route::Transfer { from: module, .. }) = buffer.route;
        match self.settings.detail {
            Detail::All => true,
            Detail::Edges => [Module::HARDWARE, Module::LLMM, Module::HLMM].contains(&module),
            Detail::Output => {
                let output = match &self.id.0 {
                    b"VP_T" => Route::Own(Direction::Sending, Module::HARDWARE),
                    b"VD_T" | b"VE_T" => Route::Own(Direction::Sending, Module::LLMM),
                    b"CAMT" => Route::Own(Direction::Received, Module::HARDWARE),
                    _ => return false,
                };
                buffer.route == output
                    && buffer.frame
                    && buffer.second.is_none()
                    && buffer.size >= 8
            }
        }
    }

    /// Whether it is on its way out of an encoder or into a decoder.
    fn is_encoded(&self, buffer: &Buffer) -> bool {
        let Route::Own(direction, module) = buffer.route else { return false };
        let is_codec = [Module::COMMON_LAYER, Module::SOCKET_NODE].contains(&module);
        let encoded = match (&self.id.0[..2], is_codec) {
            (b"VE", true) | (b"VD", false) => Direction::Received,
            (b"VE", false) | (b"VD", true) => Direction::Sending,
            _ => return false,
        };
        direction == encoded && buffer.size != 0
    }
}

impl Stream {
    fn event(&mut self, now: u64, context: &Context, out: &mut impl Write) -> io::Result<()> {
        let interval = (now - std::mem::replace(&mut self.latest, now)) as f64;
        if self.warm_up > 0 {
            (self.warm_up, self.window_start) = (self.warm_up - 1, now);
            return Ok(());
        }
        let length = context.settings.window_seconds * MICROS;
        let steps = (now - self.window_start) / length;
        let is_ignored = self.run < STEADY_RUN && !context.has(KEEP_SLOW);
        if steps > 0 && context.has(DECISIONS) {
            let verdict = if is_ignored { "IGNORED" } else { "not-ignored" };
            let (second, run, count) = (self.second(context), self.run, self.window.count);
            writeln!(out, "rtPERF: [{second}] {verdict} (steps={steps}, tn0={run}, tn={count})")?;
        }
        if steps > 0 && is_ignored {
            (self.window, self.run) = (Sums::default(), 0);
            self.window_start += steps * length;
        } else {
            for _ in 0..steps {
                self.close_window(context, out)?;
                self.window_start += length;
            }
        }
        self.intervals.add(interval);
        self.window.add(interval);
        self.run += 1;
        Ok(())
    }

    fn second(&self, context: &Context) -> u64 {
        (self.window_start - context.start) / MICROS
    }

    fn close_window(&mut self, context: &Context, out: &mut impl Write) -> io::Result<()> {
        let window = std::mem::take(&mut self.window);
        self.window_rates.add(window.rate());
        if context.settings.debug == 0 {
            return Ok(());
        }
        write!(out, "rtPERF: [{}] ", self.second(context))?;
        self.print(context, &window, "", out)
    }

    fn summary(&self, context: &Context, out: &mut impl Write) -> io::Result<()> {
        if self.intervals.count < STEADY_RUN || self.run < STEADY_RUN && !context.has(KEEP_SLOW) {
            return Ok(());
        }
        write!(out, "rtPERF: ")?;
        if self.window_rates.count == 0 {
            return self.print(context, &self.intervals, "", out);
        }
        let spread = format!(" +- {}", figure(self.window_rates.deviation()));
        self.print(context, &self.intervals, &spread, out)?;
        if context.has(DIFFERENCES) {
            let difference = figure(self.window_rates.mean() - self.intervals.rate());
            writeln!(out, "(temporal difference is: {difference})")?;
        }
        Ok(())
    }

    fn print(
        &self,
        context: &Context,
        intervals: &Sums,
        spread: &str,
        out: &mut impl Write,
    ) -> io::Result<()> {
        let (Buffer { route, size, .. }, noun) = (self.key, self.key.noun());
        write!(out, "{} {} {}+ {noun}s[{size:#X}]", context.id, route.verb(), intervals.count)?;
        for (end, module) in route.ends() {
            module.map_or(Ok(()), |module| write!(out, " {end} {module}"))?;
        }
        let (rate, smoothness) = (figure(intervals.rate()), figure(intervals.smoothness()));
        writeln!(out, ": {rate}{spread} fps (s={smoothness})")
    }
}
