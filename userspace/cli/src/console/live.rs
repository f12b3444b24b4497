//! `--live`: takes the terminal over while a run lasts, and then prints what the run would have printed.

mod board;
mod draw;

use std::collections::VecDeque;
use std::io::{self, IsTerminal};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use ratatui::DefaultTerminal;
use ratatui::crossterm::event::{self, Event, KeyCode, KeyEvent, KeyModifiers};
use signal_hook::consts::SIGINT;
use wirepace_core::results::record::{Header, Record};
use wirepace_core::{Context, Failure, Result, show};

use super::std_stream::StdStream;
use crate::signals;
use board::Board;

const FRAME: Duration = Duration::from_millis(200);
const KEY_PERIOD: Duration = Duration::from_millis(20);
/// How long the drawing thread gets to give the terminal back.
const LONGEST_RELEASE: Duration = Duration::from_secs(2);
const MOST_LINES_HELD: usize = 5000;

#[derive(Default)]
struct Shared {
    board: Mutex<Board>,
    is_over: AtomicBool,
}

/// The latest of the lines that wait for the screen to be given back.
#[derive(Default)]
struct Held {
    lines: VecDeque<(StdStream, String)>,
    dropped: u64,
}

pub struct Live {
    shared: Arc<Shared>,
    held: Mutex<Held>,
    /// A thread of its own draws, so that a slow terminal never holds up the records.
    screen: Option<JoinHandle<io::Result<()>>>,
}

fn locked<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Live {
    pub fn start(header: &Header) -> Result<Self> {
        let without = "leave out --live for plain lines";
        if !io::stdout().is_terminal() || std::env::var_os("TERM").is_some_and(|term| term == "dumb") {
            return Err(Failure::input("--live needs a terminal").hint(without));
        }
        let mut terminal = ratatui::try_init().cannot("take over the terminal").map_err(|why| {
            let _ = ratatui::try_restore();
            why.hint(without)
        })?;
        let shared = Arc::new(Shared { board: Mutex::new(Board::new(header)), ..Shared::default() });
        let theirs = shared.clone();
        let screen = thread::Builder::new().name("live".into()).spawn(move || {
            let shown = show_until_over(&mut terminal, &theirs);
            if terminal.show_cursor().is_err() {
                // Dropping it would try again and print the error, which panics when the terminal has gone.
                std::mem::forget(terminal);
            }
            shown.and(ratatui::try_restore())
        });
        let screen = screen.cannot("start the live view").inspect_err(|_| ratatui::restore())?;
        Ok(Self { shared, held: Mutex::default(), screen: Some(screen) })
    }

    pub fn add(&self, record: &Record) {
        locked(&self.shared.board).add(record);
    }

    pub fn expect_more(&self, left: Duration) {
        locked(&self.shared.board).expected_end = Some(Instant::now() + left);
    }

    pub fn hold(&self, stream: StdStream, lines: &[String]) {
        let held = &mut *locked(&self.held);
        held.lines.extend(lines.iter().map(|line| (stream, line.clone())));
        let excess = held.lines.len().saturating_sub(MOST_LINES_HELD);
        held.lines.drain(..excess);
        held.dropped += excess as u64;
    }
}

impl Drop for Live {
    fn drop(&mut self) {
        self.shared.is_over.store(true, Ordering::Relaxed);
        let asked = Instant::now();
        while self.screen.as_ref().is_some_and(|screen| !screen.is_finished()) && asked.elapsed() < LONGEST_RELEASE {
            thread::sleep(KEY_PERIOD);
        }
        if let Some(Ok(Err(error))) = self.screen.take_if(|screen| screen.is_finished()).map(JoinHandle::join) {
            StdStream::Err.put(&[format!("note: the live view ended early: {error}")]);
        }
        let Held { lines, dropped } = &*locked(&self.held);
        if *dropped > 0 {
            StdStream::Err.put(&[format!("note: {} are left out here", show::counted(*dropped, "earlier line"))]);
        }
        lines.iter().for_each(|(stream, line)| stream.put(std::slice::from_ref(line)));
    }
}

/// Waits for up to a frame. crossterm's own wait spins for ever once the terminal has gone.
fn await_key() -> io::Result<bool> {
    let start = Instant::now();
    while start.elapsed() < FRAME {
        if !io::stdout().is_terminal() {
            return Err(io::Error::other("the terminal has gone"));
        }
        if event::poll(Duration::ZERO)? {
            return Ok(true);
        }
        thread::sleep(KEY_PERIOD);
    }
    Ok(false)
}

/// It ends at the first signal too, since a second one would end the process with the terminal still raw.
fn show_until_over(terminal: &mut DefaultTerminal, shared: &Shared) -> io::Result<()> {
    let (mut chosen, mut wants_end) = (0_usize, false);
    let has_colour = std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
    while !wants_end && !shared.is_over.load(Ordering::Relaxed) && signals::caught().is_none() {
        // The lock is released before the frame is written out.
        terminal.draw(|frame| {
            let board = locked(&shared.board);
            chosen = chosen.min(board.rows().saturating_sub(1));
            draw::screen(frame, &board, chosen, has_colour);
        })?;
        if !await_key()? {
            continue;
        }
        let Event::Key(KeyEvent { code, modifiers, .. }) = event::read()? else { continue };
        match code {
            KeyCode::Up | KeyCode::Char('k') => chosen = chosen.saturating_sub(1),
            KeyCode::Down | KeyCode::Char('j') => chosen += 1,
            KeyCode::Char('q') => wants_end = true,
            KeyCode::Char('c') => wants_end = modifiers.contains(KeyModifiers::CONTROL),
            _ => {}
        }
    }
    // A raw terminal sends no signal itself.
    if wants_end { signal_hook::low_level::raise(SIGINT) } else { Ok(()) }
}
