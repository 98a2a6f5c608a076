//! Each sender's own sample, padded to 1 KiB, on the store that hides least of its cost.

use hooklatch::Provider;

use crate::Args;
use crate::receiver::{Kind, Spec};
use crate::traffic::{Shape, Traffic};
use crate::trial::{Storage, Trial, interleave};

pub async fn run(args: &Args) {
    super::header("Sender | Events/s | CPU µs/event");
    for name in Provider::all().iter().map(Provider::name).filter(|name| args.wants(name)) {
        let spec = Spec { provider: name.into(), ..Spec::default() };
        // Few enough to sign within the shortest tolerance.
        let traffic = Traffic { shape: Shape::Sample, events: 40_000, ..Traffic::default() };
        let trial = Trial { spec, traffic, ..Trial::new(Kind::Hooklatch, Storage::Memory) };
        let figures = interleave(args, &[trial]).await[0];
        println!("| {name} | {:.0} | {:.1} |", figures.rate, figures.cpu_us);
    }
}
