//! Events handled and the backlog, as SVG.

use maud::{Markup, html};

use crate::samples::Sample;
use crate::text::{format_time, number};

const BARS: u64 = 60;
const HEIGHT: f64 = 100.0;

/// For each bar, the events handled in it and the greatest backlog. The last bar ends with the last sample.
fn bars(samples: &[Sample], minutes_each: u64) -> Vec<(u64, u64)> {
    let mut bars = vec![(0, 0); BARS as usize];
    let Some(now) = samples.last() else { return bars };
    for pair in samples.windows(2) {
        let back =
            now.at.duration_since(pair[1].at).unwrap_or_default().as_secs() / 60 / minutes_each;
        if let Some((handled, backlog)) = bars.iter_mut().rev().nth(back as usize) {
            *handled += pair[1].done.saturating_sub(pair[0].done);
            *backlog = pair[1].backlog.max(*backlog);
        }
    }
    bars
}

/// It shows an hour at first, and grows to six.
pub(crate) fn draw(samples: &[Sample]) -> Markup {
    let (Some(first), Some(last)) = (samples.first(), samples.last()) else { return html! {} };
    let hours = (last.at.duration_since(first.at).unwrap_or_default().as_secs() / 3600 + 1).min(6);
    let bars = bars(samples, hours);
    let [most_handled, most_backlog] =
        [0, 1].map(|at| bars.iter().map(|bar| [bar.0, bar.1][at]).max().unwrap_or(0));
    let y = |value: u64, most: u64| HEIGHT - (HEIGHT - 4.0) * value as f64 / most.max(1) as f64;
    // The line leaves out the time before the first sample, when the backlog is not known.
    let watched = last.at.duration_since(first.at).unwrap_or_default().as_secs() / 60 / hours + 2;
    let points: Vec<String> = (0..)
        .zip(&bars)
        .skip(BARS.saturating_sub(watched) as usize)
        .map(|(x, bar): (u64, _)| format!("{},{:.1}", 10 * x + 5, y(bar.1, most_backlog)))
        .collect();
    html! {
        section.card {
            div.heading {
                h2 { "The last " @if hours == 1 { "hour" } @else { (hours) " hours" } }
                p.legend {
                    span.handled { "Handled: at most " (number(most_handled)) " in " (hours) " min" }
                    span.backlog { "Backlog: at most " (number(most_backlog)) }
                }
            }
            svg.chart viewBox="0 0 600 101" preserveAspectRatio="none" role="img" aria-label="Events handled, and the backlog, over time" {
                @for (x, (handled, _)) in bars.iter().enumerate() {
                    @let top = y(*handled, most_handled);
                    rect x=(10 * x + 1) y=(format!("{top:.1}")) width="8" height=(format!("{:.1}", HEIGHT - top)) { title { (number(*handled)) " handled" } }
                }
                polyline points=(points.join(" ")) {}
            }
            p.axis { span { (hours) " h ago" } span { "watched since " (format_time(first.at, "%H:%M")) " UTC" } span { "now" } }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::{Duration, SystemTime};

    use super::*;

    #[test]
    fn a_bar_sums_what_was_handled_and_a_store_that_went_back_counts_nothing() {
        let sample = |(minute, done, backlog): (u64, u64, u64)| Sample {
            at: SystemTime::UNIX_EPOCH + Duration::from_secs(60 * minute),
            done,
            backlog,
            dead: 0,
        };
        let samples = [(0, 50, 9), (1, 60, 1), (2, 65, 4), (3, 0, 0), (4, 2, 3)].map(sample);
        assert_eq!(bars(&samples, 2)[57..], [(0, 0), (15, 4), (2, 3)]);
    }
}
