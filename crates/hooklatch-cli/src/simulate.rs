use std::collections::BTreeMap;
use std::time::Duration;

use hooklatch_testkit::{Answer, LogFilter, Message, Report, Simulator};
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use serde_json::json;
use tokio::time::{Instant, sleep, sleep_until};

use crate::failure::{Failure, Result};
use crate::input::Sender;
use crate::output::{Output, shorten, table};

/// By default, a sender's whole retry schedule is squeezed into this time.
const DEFAULT_RETRY_SPAN: Duration = Duration::from_secs(15);

/// Play a sender against a URL, with its timeouts, retries and circuit breaker
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  hooklatch simulate fanvue http://127.0.0.1:3000/webhooks/fanvue
  hooklatch simulate synapse http://127.0.0.1:3000/webhooks/synapse --events 600 --rate 2 --speed 1

Exits with 1 if an event was lost or the endpoint was switched off.")]
pub struct Args {
    #[command(flatten)]
    sender: Sender,
    /// Where to deliver
    url: String,
    /// How many distinct events to emit
    #[arg(long, value_name = "N", default_value_t = 100)]
    events: u32,
    /// Events a second
    #[arg(long, value_name = "N", default_value_t = 100.0, value_parser = within(0.001, 1e6))]
    rate: f64,
    /// How many times shorter the waits between retries are [default: all retries within 15 s]
    #[arg(long, value_name = "FACTOR", value_parser = within(1.0, 1e9))]
    speed: Option<f64>,
    /// The share of events that are sent twice
    #[arg(long, value_name = "SHARE", default_value_t = 0.1, value_parser = within(0.0, 1.0))]
    duplicates: f64,
    /// Hold each event back by up to this many seconds, so that they arrive out of order
    #[arg(long, value_name = "SECONDS", default_value_t = 0.2, value_parser = within(0.0, 86400.0))]
    reorder: f64,
    /// Seeds the duplicates and the reordering
    #[arg(long, default_value_t = 0)]
    seed: u64,
}

fn within(least: f64, most: f64) -> impl Fn(&str) -> std::result::Result<f64, String> + Clone {
    move |text| {
        text.parse()
            .ok()
            .filter(|n| (least..=most).contains(n))
            .ok_or(format!("expected a number from {least} to {most}"))
    }
}

impl Args {
    pub async fn run(self, output: Output) -> Result {
        let (provider, target) = self.sender.target(&self.url)?;
        let sender = Simulator::new(&provider);
        let speed =
            self.speed.unwrap_or(sender.retry_span().div_duration_f64(DEFAULT_RETRY_SPAN).max(1.0));
        let reorder = Duration::from_secs_f64(self.reorder * speed);
        let mut sender =
            sender.speed(speed).duplicates(self.duplicates).reorder(reorder).seed(self.seed);
        sender.subscribe(target);

        let style = ProgressStyle::with_template("{wide_bar} {pos}/{len} {msg}")
            .expect("the template is valid");
        let bar = ProgressBar::new(self.events.into()).with_style(style);
        if output.json {
            bar.set_draw_target(ProgressDrawTarget::hidden());
        }
        let show = |report: Report| {
            bar.set_position(report.delivered + report.lost);
            bar.set_message(format!("{} retries, {} lost", report.retries, report.lost));
        };
        let started = Instant::now();
        for (number, message) in (0..self.events).zip(Message::samples(&provider)) {
            sleep_until(started + Duration::from_secs_f64(f64::from(number) / self.rate)).await;
            sender.emit(message);
            show(sender.report());
        }
        let report = loop {
            tokio::select! {
                report = sender.settle() => break report,
                () = sleep(Duration::from_millis(100)) => show(sender.report()),
            }
        };
        bar.finish_and_clear();
        print(output, report, &sender)
    }
}

fn print(output: Output, report: Report, sender: &Simulator) -> Result {
    let mut answers: BTreeMap<String, u64> = BTreeMap::new();
    for attempt in sender.log(&LogFilter::default()) {
        let answer = match attempt.answer {
            // hooklatch answers in one word. Other bodies would make every line distinct.
            Answer::Response(status, body)
                if body.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'_') =>
            {
                format!("{} {}", status.as_u16(), shorten(&body, 30)).trim().to_owned()
            }
            Answer::Response(status, _) => status.as_u16().to_string(),
            Answer::Failed(error) => error,
        };
        *answers.entry(answer).or_default() += 1;
    }
    let Report { events, delivered, retries, duplicates, lost, .. } = report;
    let is_enabled = report.disabled == 0;
    let json = json!({
        "events": events, "delivered": delivered, "retries": retries, "duplicates": duplicates, "lost": lost,
        "enabled": is_enabled, "answers": answers,
    });
    output.print(json, || {
        let counts = [
            ("events", events),
            ("delivered", delivered),
            ("retries", retries),
            ("duplicates", duplicates),
            ("lost", lost),
        ];
        let rows = counts.map(|(name, count)| [name.to_owned(), count.to_string()]).into_iter();
        let endpoint =
            ["endpoint".into(), if is_enabled { "enabled" } else { "SWITCHED OFF" }.into()];
        let answers =
            answers.iter().map(|(answer, count)| [format!("answer {answer}"), count.to_string()]);
        table(rows.chain([endpoint]).chain(answers))
    })?;
    if lost == 0 && is_enabled { Ok(()) } else { Err(Failure::No(String::new())) }
}
