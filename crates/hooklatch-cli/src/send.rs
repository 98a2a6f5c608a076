use std::path::PathBuf;
use std::time::Instant;

use futures_util::{StreamExt, stream};
use hooklatch_testkit::{Answer, Message};
use serde_json::json;

use crate::failure::{Failure, Result};
use crate::input::{self, Sender};
use crate::output::{Output, escape};

/// The most copies in flight.
const AT_ONCE: usize = 64;

/// Sign and send one event, and print each answer
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  hooklatch send fanvue http://127.0.0.1:3000/webhooks/fanvue
  hooklatch send stripe http://127.0.0.1:3000/webhooks/stripe --body event.json --copies 3

Exits with 1 unless every answer is a 2xx.")]
pub struct Args {
    #[command(flatten)]
    sender: Sender,
    /// Where to send it
    url: String,
    /// Send this file's bytes (- for standard input), and not a new sample event
    #[arg(long, value_name = "FILE")]
    body: Option<PathBuf>,
    /// The event's id: the sample's, or the id header's
    #[arg(long)]
    id: Option<String>,
    /// The event's type: the sample's, or the type header's
    #[arg(long = "type", value_name = "TYPE")]
    event_type: Option<String>,
    /// Send the same event this many times at once
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..))]
    copies: u32,
}

impl Args {
    pub async fn run(self, output: Output) -> Result {
        let (provider, target) = self.sender.target(&self.url)?;
        let made = match &self.body {
            Some(path) => Message::new(input::read(path)?),
            None => Message::samples(&provider).next().expect("the samples never end"),
        };
        let (id, event_type) =
            (self.id.unwrap_or(made.id), self.event_type.unwrap_or(made.event_type));
        let sample = || provider.sample(&id, Some(&event_type)).1.into();
        let body = if self.body.is_some() { made.body } else { sample() };
        let message = Message { id, event_type, body };

        let send = async |_| {
            let started = Instant::now();
            (target.send(&message).await, started.elapsed().as_secs_f64() * 1000.0)
        };
        let mut answers =
            std::pin::pin!(stream::iter(0..self.copies).map(send).buffer_unordered(AT_ONCE));
        let (mut failed, mut hint) = (0, "");
        while let Some((answer, millis)) = answers.next().await {
            failed += u32::from(!answer.is_success());
            match answer {
                Answer::Response(status, body) => {
                    // Each of hooklatch's refusals is one word with an underscore.
                    if matches!(status.as_u16(), 401 | 403)
                        && provider.reply(status).is_none()
                        && (!body.contains('_') || body.contains(' '))
                    {
                        hint = "That answer is not hooklatch's. Is auth middleware in front of the route?";
                    }
                    let json = json!({"id": message.id, "status": status.as_u16(), "body": body, "millis": millis});
                    output.print(json, || {
                        format!("{status}  {}  ({millis:.1} ms)", escape(body.trim()))
                    })?;
                }
                Answer::Failed(error) => {
                    let json =
                        json!({"id": message.id, "status": null, "error": error, "millis": millis});
                    output.print(json, || format!("no answer: {error}"))?;
                }
            }
        }
        if failed == 0 { Ok(()) } else { Err(Failure::No(hint.into())) }
    }
}
