//! Owns the terminal while `top` runs, on a thread of its own, and gives it back on any exit.

use std::{
    io,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
        mpsc::{Receiver, SyncSender, sync_channel},
    },
    thread::{self, JoinHandle},
    time::Duration,
};

use ratatui::{
    DefaultTerminal,
    crossterm::event::{self, Event, KeyCode, KeyEvent, KeyModifiers},
};

use super::{Top, Update, draw::draw};

enum Message {
    Update(Arc<Update>),
    Input(Event),
    Redraw,
    Suspend,
    /// A replay has reached the end of its trace.
    Ended,
    Close,
}

/// Sends to the screen. Once that has gone, nothing happens.
#[derive(Clone)]
pub struct Remote(SyncSender<Message>);

impl Remote {
    pub fn update(&self, update: Arc<Update>) {
        _ = self.0.send(Message::Update(update));
    }

    pub fn redraw(&self) {
        _ = self.0.send(Message::Redraw);
    }

    pub fn ended(&self) {
        _ = self.0.send(Message::Ended);
    }
}

/// Dropping this restores the terminal.
pub struct Screens {
    pub remote: Remote,
    thread: Option<JoinHandle<()>>,
}

impl Screens {
    pub fn open(mut top: Top) -> io::Result<Self> {
        let mut terminal = ratatui::try_init().inspect_err(|_| _ = ratatui::try_restore())?;
        let (sender, messages) = sync_channel(4);
        let (keys, listening) = (sender.clone(), Arc::new(AtomicBool::new(true)));
        let (mut suspensions, suspend) =
            (signal_hook::iterator::Signals::new([libc::SIGTSTP])?, sender.clone());
        thread::spawn(move || {
            suspensions.forever().try_for_each(|_| suspend.send(Message::Suspend)).ok()
        });
        let still_listening = listening.clone();
        thread::spawn(move || read_input(&keys, &still_listening));
        let thread = thread::spawn(move || {
            let _stop = StopOnDrop(top.controls.clone());
            _ = run(&mut top, &mut terminal, &messages);
            listening.store(false, Relaxed);
            _ = terminal.show_cursor();
            // Its own drop would report a terminal that has gone, with `eprintln!`, which panics.
            std::mem::forget(terminal);
            _ = ratatui::try_restore();
        });
        Ok(Self { remote: Remote(sender), thread: Some(thread) })
    }
}

impl Drop for Screens {
    fn drop(&mut self) {
        _ = self.remote.0.send(Message::Close);
        _ = self.thread.take().map(JoinHandle::join);
    }
}

struct StopOnDrop(Arc<super::Controls>);

impl Drop for StopOnDrop {
    fn drop(&mut self) {
        self.0.stop.store(true, Relaxed);
    }
}

fn read_input(keys: &SyncSender<Message>, listening: &AtomicBool) {
    while listening.load(Relaxed) {
        let message = match event::poll(Duration::from_secs(1)) {
            Ok(false) => continue,
            Ok(true) => event::read().map_or(Message::Close, Message::Input),
            Err(_) => Message::Close,
        };
        if keys.send(message).is_err() {
            return;
        }
    }
}

fn run(
    top: &mut Top,
    terminal: &mut DefaultTerminal,
    messages: &Receiver<Message>,
) -> io::Result<()> {
    loop {
        terminal.draw(|frame| draw(top, frame))?;
        // All that is waiting shares one drawing.
        for message in messages.recv().into_iter().chain(messages.try_iter().take(64)) {
            match message {
                Message::Update(update) => top.update(update),
                Message::Input(Event::Key(KeyEvent {
                    code: KeyCode::Char('z'),
                    modifiers: KeyModifiers::CONTROL,
                    ..
                }))
                | Message::Suspend => {
                    terminal.show_cursor().and(ratatui::try_restore())?;
                    signal_hook::low_level::emulate_default_handler(libc::SIGTSTP)?;
                    *terminal = ratatui::try_init()?;
                }
                Message::Input(Event::Key(key)) if !top.press(key) => return Ok(()),
                Message::Input(_) | Message::Redraw => {}
                Message::Ended => top.ended = true,
                Message::Close => return Ok(()),
            }
        }
    }
}
