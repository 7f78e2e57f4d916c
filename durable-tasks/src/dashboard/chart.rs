//! From the history to SVG paths, in a box of 300 by 100.

use std::fmt::Write;
use std::time::{Duration, Instant};

use super::history::{History, KEPT_FOR, Point};
use super::text;

const SHORTEST_WINDOW: Duration = Duration::from_secs(60);
/// A line isn't drawn across a longer gap, such as an outage.
const LONGEST_GAP: Duration = Duration::from_secs(30);

pub(super) struct Chart {
    pub title: &'static str,
    pub top: String,
    pub window: String,
    pub lines: Vec<Line>,
}

pub(super) struct Line {
    /// Also its CSS class.
    pub status: &'static str,
    pub unit: &'static str,
    pub latest: String,
    pub stroke: String,
    pub area: String,
}

type Series = (&'static str, &'static str, fn(&Point) -> Option<f64>);

pub(super) fn all(history: &History) -> [Chart; 3] {
    let failures: [Series; 2] = [
        ("retried", "retried/s", |point| Some(point.rates?[1])),
        ("failed", "failed/s", |point| Some(point.rates?[2])),
    ];
    [
        draw("Throughput", history, &[("success", "succeeded/s", |point| Some(point.rates?[0]))]),
        draw("Backlog", history, &[("pending", "waiting", |point| Some(point.backlog? as f64))]),
        draw("Failures", history, &failures),
    ]
}

fn draw(title: &'static str, History { points, .. }: &History, series: &[Series]) -> Chart {
    let now = points.back().map_or_else(Instant::now, |last| last.at);
    let span = points.front().map_or(Duration::ZERO, |first| now - first.at);
    let window = span.clamp(SHORTEST_WINDOW, KEPT_FOR);
    let highest = series.iter().flat_map(|it| points.iter().filter_map(it.2)).fold(1.0, f64::max);
    let magnitude = 10_f64.powf(highest.log10().floor());
    let top = (highest / magnitude).ceil() * magnitude;

    let line = |&(status, unit, value): &Series| {
        let values = Vec::from_iter(points.iter().filter_map(|it| Some((it.at, value(it)?))));
        let x = |at: Instant| 300.0 * (1.0 - (now - at).div_duration_f64(window));
        let (mut stroke, mut area) = (String::new(), String::new());
        for run in values.chunk_by(|one, next| next.0 - one.0 <= LONGEST_GAP) {
            let place =
                |&(at, value): &_| format!("{:.1},{:.1} ", x(at), 100.0 - 98.0 * value / top);
            let places: String = run.iter().map(place).collect();
            if let (Some(first), Some(last)) = (run.first(), run.last()) {
                let _ = write!(stroke, "M{places}");
                let _ = write!(area, "M{places}{:.1},100 {:.1},100Z", x(last.0), x(first.0));
            }
        }
        let latest = values.last().map_or_else(|| "–".to_owned(), |it| text::amount(it.1));
        Line { status, unit, latest, stroke, area }
    };
    let lines = series.iter().map(line).collect();
    Chart { title, top: text::amount(top), window: text::span(&window), lines }
}
