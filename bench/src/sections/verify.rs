use std::hint::black_box;
use std::time::{Duration, Instant};

use hooklatch::Provider;
use hooklatch_tests::load::SECRET;

use crate::trial::median;
use crate::{Args, traffic};

pub fn run(args: &Args) {
    let ours = Provider::standard().secret(SECRET).expect("the secret is valid");
    let standard = standardwebhooks::Webhook::new(SECRET).expect("the secret is valid");
    let svix = svix::webhooks::Webhook::new(SECRET).expect("the secret is valid");
    super::header(
        "Body | hooklatch, µs | `standardwebhooks` | `svix` | Ratio to the faster | hooklatch with identity and key",
    );
    for (name, bytes) in
        [("256 B", 256), ("1 KiB", 1 << 10), ("20 KiB", 20 << 10), ("1 MiB", 1 << 20)]
    {
        let id = traffic::random_id(&mut fastrand::Rng::new());
        let body = traffic::body(&id, bytes).into_bytes();
        let headers = ours.sign(&id, &body).expect("it can sign");
        let jobs: [&dyn Fn() -> bool; 4] = [
            &|| ours.verify(black_box(&headers), black_box(&body)).is_ok(),
            &|| standard.verify(black_box(&body), black_box(&headers)).is_ok(),
            &|| svix.verify(black_box(&body), black_box(&headers)).is_ok(),
            &|| {
                black_box(
                    ours.verify(black_box(&headers), black_box(&body))
                        .map(|found| found.identity().key("e", None, None)),
                )
                .is_ok()
            },
        ];
        let rounds: Vec<[f64; 4]> = (0..3 * args.rounds).map(|_| jobs.map(micros)).collect();
        let [ours, standard, svix, keyed] =
            [0, 1, 2, 3].map(|job| median(rounds.iter().map(|round| round[job]).collect()));
        println!(
            "| {name} | {ours:.2} | {standard:.2} | {svix:.2} | {:.1}× | {keyed:.2} |",
            standard.min(svix) / ours
        );
    }
}

fn micros(job: &dyn Fn() -> bool) -> f64 {
    let (started, mut runs) = (Instant::now(), 0.0);
    while started.elapsed() < Duration::from_millis(30) {
        (0..16).for_each(|_| assert!(job()));
        runs += 16.0;
    }
    started.elapsed().as_secs_f64() * 1e6 / runs
}
