//! `baton top`

use std::collections::VecDeque;
use std::io::IsTerminal;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use baton_core::escape;
use baton_core::monitor::{self, Counter, Statistics, Status};
use ratatui::crossterm::event::{self, Event, KeyCode, KeyModifiers};
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::style::{Style, Stylize};
use ratatui::text::Line;
use ratatui::widgets::{Bar, BarChart, BarGroup, Block, Row, Table, TableState};
use ratatui::{DefaultTerminal, Frame};

use crate::show;
use crate::target::Target;

const REFRESH: Duration = Duration::from_secs(1);
/// Rates and times are over this many refreshes.
const WINDOW: usize = 5;

#[derive(Default)]
struct View {
    history: VecDeque<(Instant, Vec<Statistics>)>,
    /// What happened in the window, most waited for first.
    recent: Vec<Statistics>,
    span: Duration,
    locks: Vec<Status>,
    scope: String,
    error: Option<String>,
    selection: TableState,
}

pub fn show(target: &Target) -> Result<()> {
    if !std::io::stdout().is_terminal() {
        bail!("top needs a terminal. Use `baton list` and `baton stats`");
    }
    let outcome = View::default().run(&mut ratatui::try_init()?, target);
    ratatui::restore();
    outcome
}

impl View {
    fn run(&mut self, terminal: &mut DefaultTerminal, target: &Target) -> Result<()> {
        let mut due = Instant::now();
        loop {
            if Instant::now() >= due {
                self.error = self.refresh(target).err().map(|error| error.to_string());
                due = Instant::now() + if self.history.len() == 1 { REFRESH / 4 } else { REFRESH };
            }
            terminal.draw(|frame| self.draw(frame))?;
            if event::poll(due.saturating_duration_since(Instant::now()))?
                && let Event::Key(key) = event::read()?
            {
                match key.code {
                    KeyCode::Char('q') | KeyCode::Esc => return Ok(()),
                    KeyCode::Char('c') if key.modifiers == KeyModifiers::CONTROL => return Ok(()),
                    KeyCode::Down | KeyCode::Char('j') => self.selection.select_next(),
                    KeyCode::Up | KeyCode::Char('k') => self.selection.select_previous(),
                    _ => {}
                }
            }
        }
    }

    fn refresh(&mut self, target: &Target) -> baton_core::Result<()> {
        self.history.push_front((Instant::now(), monitor::statistics()?));
        self.history.truncate(WINDOW + 1);
        let ((_, now), (then, before)) = (&self.history[0], &self.history[self.history.len() - 1]);
        let change = |row: &Statistics| {
            let earlier =
                before.iter().find(|it| (it.class, &it.pattern) == (row.class, &row.pattern));
            earlier.map_or_else(|| row.clone(), |earlier| row.since(earlier))
        };
        self.recent = now.iter().map(change).collect();
        self.recent.sort_by_key(|row| std::cmp::Reverse((row.wait.total, row.counters)));
        self.span = then.elapsed();
        self.locks = target.locks()?.into_iter().map(|found| found.lock).collect();
        self.scope = target.scope()?;
        self.locks.sort_by_key(|lock| {
            std::cmp::Reverse((
                lock.blocked,
                lock.waiters.len(),
                lock.holders.first().map(|it| it.time()),
            ))
        });
        Ok(())
    }

    fn draw(&mut self, frame: &mut Frame) {
        let [patterns, locks, chart, footer] =
            Layout::vertical([Fill(1), Fill(1), Length(9), Length(1)]).areas(frame.area());
        self.selection.select(self.selection.selected().or(Some(0)));
        frame.render_stateful_widget(self.patterns(), patterns, &mut self.selection);
        frame.render_widget(self.locks(locks.height), locks);
        self.draw_waits(frame, chart);
        let keys = Line::from(" ↑↓ choose a pattern   q quit").dim();
        frame.render_widget(
            self.error.as_deref().map_or(keys, |error| Line::from(error).red()),
            footer,
        );
    }

    fn patterns(&self) -> Table<'static> {
        let row = |row: &Statistics| {
            let count = |counter: Counter| row.counters[counter as usize];
            let failures =
                count(Counter::Timeouts) + count(Counter::Deadlocks) + count(Counter::Losses);
            let figures = [
                format!("{:.0}", count(Counter::Acquisitions) as f64 / self.span.as_secs_f64()),
                format!(
                    "{}%",
                    count(Counter::Contended) * 100 / count(Counter::Acquisitions).max(1)
                ),
                show::seconds(row.wait.quantile(0.5)),
                show::seconds(row.wait.quantile(0.99)),
                show::seconds(row.hold.quantile(0.99)),
                failures.to_string(),
            ];
            let row = cells([escape(&row.pattern), row.class.name().into()], figures);
            if failures > 0 { row.red() } else { row }
        };
        let header = cells(
            ["PATTERN", "CLASS"],
            ["PER SEC", "QUEUED", "WAIT P50", "WAIT P99", "HOLD P99", "FAILED"],
        );
        Table::new(
            self.recent.iter().map(row),
            [Fill(1), Length(10)].into_iter().chain([Length(8); 6]),
        )
        .header(header.bold())
        .row_highlight_style(Style::new().reversed())
        .block(
            Block::bordered()
                .title(format!(" Hottest on this host, last {} s ", self.span.as_secs().max(1))),
        )
    }

    fn locks(&self, most: u16) -> Table<'static> {
        let row = |lock: &Status| {
            let (holder, more) = (lock.holders.first(), lock.holders.len().saturating_sub(1));
            let who = holder.map(show::who).unwrap_or_default();
            let longest = show::time(lock.waiters.first().and_then(|waiter| waiter.time()));
            let held = show::time(holder.and_then(|holder| holder.time()));
            let row = cells(
                [escape(&lock.name), if more > 0 { format!("{more} and {who}") } else { who }],
                [held, lock.waiters.len().to_string(), longest],
            );
            if lock.blocked == 0 { row } else { row.yellow() }
        };
        Table::new(
            self.locks.iter().take(most.into()).map(row),
            [Fill(1), Fill(3), Length(8), Length(8), Length(8)],
        )
        .header(cells(["NAME", "HELD BY"], ["FOR", "WAITING", "LONGEST"]).bold())
        .block(Block::bordered().title(format!(
            " {} held or awaited in {} ",
            self.locks.len(),
            self.scope
        )))
    }

    fn draw_waits(&self, frame: &mut Frame, area: Rect) {
        let Some(row) = self.selection.selected().and_then(|at| self.recent.get(at)) else {
            return;
        };
        let buckets: Vec<_> = row.wait.buckets().collect();
        let end = buckets.iter().rposition(|&(_, count)| count > 0).map_or(0, |last| last + 1);
        let start = end.saturating_sub(usize::from(area.width / 8).saturating_sub(1).max(1));
        // The first bar also has all that were shorter.
        let shorter: u64 = buckets[..start].iter().map(|(_, count)| count).sum();
        let bar = |(at, &(bound, count)): (usize, &(f64, u64))| {
            Bar::default()
                .value(if at == 0 { count + shorter } else { count })
                .label(format!("≤{}", show::seconds(bound)))
        };
        let bars: Vec<_> = buckets[start..end].iter().enumerate().map(bar).collect();
        let chart = BarChart::default()
            .data(BarGroup::default().bars(&bars))
            .bar_width(7)
            .bar_style(Style::new().cyan());
        let chart = chart.value_style(Style::new().black().on_cyan());
        frame.render_widget(
            chart.block(Block::bordered().title(format!(" Waits for {} ", escape(&row.pattern)))),
            area,
        );
    }
}

/// Words on the left and figures on the right.
fn cells<T: Into<Line<'static>>>(
    words: impl IntoIterator<Item = T>,
    figures: impl IntoIterator<Item = T>,
) -> Row<'static> {
    Row::new(
        words
            .into_iter()
            .map(Into::into)
            .chain(figures.into_iter().map(|figure| figure.into().right_aligned())),
    )
}
