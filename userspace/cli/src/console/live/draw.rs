//! The live view's layout: a table of all flows, and under it a panel for each that fits.

use std::collections::VecDeque;

use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::{Color, Style};
use ratatui::text::Line;
use ratatui::widgets::{Block, Cell, Paragraph, Row, Sparkline, Table, TableState};
use wirepace_core::measure::bars::{Bar, bars};
use wirepace_core::results::result::ratio;
use wirepace_core::show::{self, count, printable};
use wirepace_report::text::flow::ns;
use wirepace_report::text::histogram;
use wirepace_report::text::table::or_dash;

use super::board::{Board, Flow, Stream};
use crate::bar::time_left;

const PANEL_WIDTH: u16 = 50;
const PANEL_HEIGHT: u16 = 14;
const LONGEST_NAME: usize = 24;
const SPARKLINE_HEIGHT: u16 = 2;

/// In order of importance, since a narrow terminal drops whole columns from the right.
const FLOW_HEADINGS: &[&str] = &[
    "flow",
    "rate",
    "received",
    "lost",
    "loss",
    "delay",
    "99% delay",
    "jitter",
    "reordered",
    "duplicates",
    "too late",
    "corrupt",
];
const STREAM_HEADINGS: &[&str] = &["stream", "goodput", "retransmits", "cwnd", "RTT"];

fn flow_cells(flow: &Flow) -> Vec<String> {
    let latest = flow.recent.back();
    let delay = latest.and_then(|interval| interval.delay_ns);
    let accounted = flow.received.saturating_add(flow.lost).saturating_add(flow.corrupt.unwrap_or(0));
    vec![
        flow.name.clone(),
        or_dash(latest.and_then(|interval| interval.wire_bps), show::bps),
        count(flow.received),
        count(flow.lost),
        or_dash(ratio(flow.lost, accounted), show::percent),
        or_dash(delay, |delay| ns(delay.p50)),
        or_dash(delay, |delay| ns(delay.p99)),
        or_dash(latest.and_then(|interval| interval.jitter_rfc3550_ns), show::ns),
        or_dash(flow.reordered, count),
        count(flow.duplicates),
        count(flow.too_late),
        or_dash(flow.corrupt, count),
    ]
}

fn stream_cells(Stream { latest, retransmits, .. }: &Stream) -> Vec<String> {
    vec![
        latest.stream.clone(),
        or_dash(latest.goodput_bps, show::bps),
        or_dash(*retransmits, count),
        or_dash(latest.cwnd_bytes, |bytes| show::bytes(bytes as f64)),
        or_dash(latest.rtt_ns, ns),
    ]
}

/// A number that was cut short would be a wrong one, so a column is shown whole or not at all.
fn table(frame: &mut Frame, area: Rect, headings: &[&str], rows: &[Vec<String>], chosen: usize) {
    let width = |(column, heading): (usize, &&str)| {
        let widest = rows.iter().map(|row| row[column].chars().count()).fold(heading.len(), usize::max);
        (if column == 0 { widest.min(LONGEST_NAME) } else { widest }) as u16
    };
    let mut used = 0;
    let fits = |width: &u16| {
        used += width + 2;
        used <= area.width.saturating_add(2)
    };
    let widths: Vec<_> = headings.iter().enumerate().map(width).take_while(fits).collect();
    let row = |cells: &[&str]| {
        let cell = |(column, text): (usize, &&str)| {
            let line = Line::from(printable(text));
            Cell::from(if column == 0 { line } else { line.right_aligned() })
        };
        Row::new(cells.iter().enumerate().take(widths.len()).map(cell).collect::<Vec<_>>())
    };
    let body = rows.iter().map(|cells| row(&cells.iter().map(String::as_str).collect::<Vec<_>>()));
    let table = Table::new(body, widths.clone())
        .header(row(headings).style(Style::new().bold()))
        .column_spacing(2)
        .row_highlight_style(Style::new().reversed());
    frame.render_stateful_widget(table, area, &mut TableState::new().with_selected((rows.len() > 1).then_some(chosen)));
}

/// Draws a panel's frame and its rate's history, and returns the room that is left.
fn panel(frame: &mut Frame, area: Rect, name: &str, rates: &VecDeque<Option<f64>>, height: u16, ink: Style) -> Rect {
    let block = Block::bordered().title(format!(" {} ", printable(name)));
    let [caption, history, rest] =
        Layout::vertical([Constraint::Length(1), Constraint::Length(height), Constraint::Fill(1)])
            .areas(block.inner(area));
    let shown = || rates.iter().skip(rates.len().saturating_sub(history.width.into())).copied();
    let top = shown().flatten().reduce(f64::max);
    frame.render_widget(block, area);
    frame.render_widget(Line::from(format!("rate by interval, up to {}", or_dash(top, show::bps))), caption);
    frame.render_widget(Sparkline::default().data(shown().map(|rate| rate.map(|bps| bps as u64))).style(ink), history);
    rest
}

fn flow_panel(frame: &mut Frame, area: Rect, flow: &Flow, ink: Style) {
    let area = panel(frame, area, &flow.name, &flow.rates, SPARKLINE_HEIGHT, ink);
    let (Some(delays), rows @ 1..) = (flow.recent_delays(), usize::from(area.height.saturating_sub(1))) else { return };
    // Neighbours are joined where there is too little room, so that no packet drops off the screen.
    let fine = bars(&delays);
    let join = |bars: &[Bar]| Bar {
        from: bars[0].from,
        to: bars[bars.len() - 1].to,
        count: bars.iter().fold(0, |sum, bar| bar.count.saturating_add(sum)),
    };
    let joined: Vec<_> = fine.chunks(fine.len().div_ceil(rows).max(1)).map(join).collect();
    let caption = format!("delay in the last {}", show::counted(flow.recent.len() as u64, "interval"));
    let lines = [caption].into_iter().chain(histogram::draw_within(&joined, area.width.into()));
    frame.render_widget(Paragraph::new(lines.map(Line::from).collect::<Vec<_>>()), area);
}

fn panels(frame: &mut Frame, area: Rect, board: &Board, chosen: usize, ink: Style) {
    let count = board.rows();
    let across = usize::from(area.width / PANEL_WIDTH).clamp(1, count.max(1));
    let down = usize::from(area.height / PANEL_HEIGHT).clamp(1, count.div_ceil(across).max(1));
    let rows = Layout::vertical(vec![Constraint::Fill(1); down]).split(area);
    let places = rows.iter().flat_map(|row| Layout::horizontal(vec![Constraint::Fill(1); across]).split(*row).to_vec());
    let first = chosen - chosen % (across * down);
    for (index, place) in (first..count).zip(places) {
        match (board.flows.get(index), board.streams.get(index)) {
            (Some(flow), _) => flow_panel(frame, place, flow, ink),
            (_, Some(stream)) => {
                panel(frame, place, &stream.latest.stream, &stream.rates, place.height.saturating_sub(3), ink);
            }
            _ => {}
        }
    }
}

fn status(board: &Board) -> String {
    let trial = board.trial.map_or(1, |trial| trial + 1);
    let left = board.expected_end.map(|end| format!("trial {trial}, {}", time_left(end)));
    let parts = [
        (board.rows() == 0).then(|| "waiting for packets".into()),
        left,
        (board.rows() > 1).then(|| "↑↓ chooses a flow".into()),
    ];
    parts.into_iter().flatten().chain(["q stops the run".into()]).collect::<Vec<_>>().join("   ")
}

pub fn screen(frame: &mut Frame, board: &Board, chosen: usize, has_colour: bool) {
    let notes: Vec<_> = board.notes.iter().chain(&board.last_ledger).map(|note| Line::from(printable(note))).collect();
    let table_height = (board.rows() + 1).min(usize::from(frame.area().height / 3).max(2)) as u16;
    let heights = [1, table_height].map(Constraint::Length).into_iter().chain([Constraint::Fill(1)]);
    let [title, top, middle, bottom, keys] =
        Layout::vertical(heights.chain([notes.len() as u16, 1].map(Constraint::Length))).areas(frame.area());

    frame.render_widget(Line::styled(printable(&board.command), Style::new().bold()), title);
    if !board.streams.is_empty() {
        table(frame, top, STREAM_HEADINGS, &board.streams.iter().map(stream_cells).collect::<Vec<_>>(), chosen);
    } else if !board.flows.is_empty() {
        table(frame, top, FLOW_HEADINGS, &board.flows.iter().map(flow_cells).collect::<Vec<_>>(), chosen);
    }
    panels(frame, middle, board, chosen, if has_colour { Style::new().fg(Color::Cyan) } else { Style::new() });
    frame.render_widget(Paragraph::new(notes), bottom);
    frame.render_widget(Line::styled(status(board), Style::new().dim()), keys);
}
