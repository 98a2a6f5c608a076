mod capture;
mod diagnose;
mod guesses;
mod json;

use std::path::PathBuf;
use std::time::SystemTime;

use hooklatch::{ConfigError, Delivery, Identity, Provider};
use jiff::Timestamp;
use serde_json::json;

use self::capture::Capture;
use self::diagnose::{Cause, diagnose};
use crate::failure::{Failure, Result};
use crate::input::{self, Sender};
use crate::output::{Output, escape};

/// Check a captured delivery, and say why it fails
#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  hooklatch verify synapse delivery.http
  hooklatch verify fanvue --body body.json -H 'X-Fanvue-Signature: t=1767225600,v0=…' --at 1767225601

Exits with 1 unless the delivery verifies as it is.")]
pub struct Args {
    #[command(flatten)]
    sender: Sender,
    /// The request as it arrived (- for standard input): headers, an empty line, the body
    #[arg(value_name = "REQUEST", required_unless_present = "body")]
    request: Option<PathBuf>,
    /// A header, as 'Name: value'. Repeat it for more
    #[arg(short = 'H', long = "header", value_name = "HEADER")]
    headers: Vec<String>,
    /// A file with the body's exact bytes (- for standard input)
    #[arg(long, value_name = "FILE")]
    body: Option<PathBuf>,
    /// When it arrived, as Unix seconds or RFC 3339 [default: now]
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    at: Option<SystemTime>,
}

fn parse_time(text: &str) -> std::result::Result<SystemTime, &'static str> {
    let time = text.parse().map_or_else(|_| text.parse(), Timestamp::from_second);
    time.and_then(SystemTime::try_from)
        .or(Err("expected Unix seconds, or a time such as 2026-01-01T00:00:00Z"))
}

impl Args {
    pub fn run(self, output: Output) -> Result {
        let (provider, secret) = self.sender.load()?;
        let arrived = self.at.unwrap_or_else(SystemTime::now);
        let provider = provider.with_clock(move || arrived);
        if provider.check() == Err(ConfigError::PublicUrl) {
            return Err(Failure::Usage(format!("--public-url: {}", ConfigError::PublicUrl)));
        }
        let [request, body] =
            [&self.request, &self.body].map(|path| path.as_deref().map(input::read).transpose());
        let capture = Capture::parse(&request?.unwrap_or_default(), &self.headers, body?)
            .map_err(Failure::Usage)?;

        // A secret that is wrong for this scheme may be right for another, so that is diagnosed too.
        let refusal = match provider.clone().secret(&secret) {
            Ok(verifier) => match verifier.verify_request(capture.with(&capture.body)) {
                Ok(delivery) => {
                    return print_events(output, &delivery, synapse_scheme(&provider, &delivery));
                }
                Err(refusal) => Ok(refusal),
            },
            Err(error) => Err(error),
        };
        let causes = diagnose(&provider, &secret, &capture);
        let (code, summary) = match refusal {
            Ok(refusal) => (refusal.code(), refusal.to_string()),
            Err(error) if causes.is_none() => return Err(error.into()),
            Err(error) => ("unusable_secret", error.to_string()),
        };
        let causes =
            causes.unwrap_or_else(|| vec![Cause::unexplained(&provider, &secret, &capture)]);

        let rust = causes.iter().find_map(|cause| cause.rust.as_deref());
        let details: Vec<_> = causes
            .iter()
            .map(|cause| json!({"cause": cause.code, "message": cause.message}))
            .collect();
        output.print(json!({"verified": false, "refusal": code, "summary": summary, "causes": details, "rust": rust}), || {
            let lines = causes.iter().map(|cause| format!("\n- {}", cause.message));
            let rust = rust.map(|rust| format!("\n\nThis line selects what matches:\n\n    {rust}"));
            format!("Not verified ({code}).{}{}", lines.collect::<String>(), rust.unwrap_or_default())
        })?;
        Err(Failure::No(String::new()))
    }
}

/// Which of Synapse's two assumed schemes has matched, and the line that selects it alone.
fn synapse_scheme(provider: &Provider, delivery: &Delivery<'_>) -> Option<(&'static str, String)> {
    let (name, scheme) = match delivery.timestamp() {
        Some(_) => ("standard", "Scheme::standard()"),
        None => ("synapse", "Provider::synapse().scheme().clone()"),
    };
    (provider.name() == "synapse")
        .then(|| (name, format!("Provider::synapse().with_scheme({scheme})")))
}

/// The top-level id and type are those of a delivery that is one event.
fn print_events(output: Output, delivery: &Delivery<'_>, scheme: Option<(&str, String)>) -> Result {
    let batch =
        delivery.batch().map_err(|error| Failure::No(format!("It verifies, but {error}.")))?;
    let identities: Vec<Identity> = match &batch {
        Some(batch) => batch.events().map(|event| event.identity()).collect(),
        None => vec![delivery.identity()],
    };
    let to_json = |identity: &Identity| json!({"id": identity.id(), "type": identity.event_type()});
    let mut json = match &identities[..] {
        [only] => to_json(only),
        _ => json!({"id": null, "type": null}),
    };
    json["verified"] = true.into();
    if batch.is_some() {
        json["events"] = identities.iter().map(to_json).collect();
    }
    let mut advice = String::new();
    if let Some((name, rust)) = scheme {
        advice = format!(
            "\n\nIt is signed with the `{name}` scheme. This line accepts that alone:\n\n    {rust}"
        );
        (json["scheme"], json["rust"]) = (name.into(), rust.into());
    }
    output.print(json, || {
        let line = |identity: &Identity| {
            let [id, event_type] =
                [identity.id(), identity.event_type()].map(|text| escape(text.unwrap_or("none")));
            format!("id: {id}, type: {event_type}")
        };
        match &identities[..] {
            [only] => format!("Verified. {}{advice}", line(only)),
            all => all
                .iter()
                .fold(format!("Verified. A batch of {} events.", all.len()), |text, one| {
                    text + "\n" + &line(one)
                }),
        }
    })
}
