use std::fs;

use hooklatch_fuzz::{identity, request, secrets, signatures, stored};

fn seeds(target: &str) -> Vec<Vec<u8>> {
    let files = fs::read_dir(format!("{}/corpus/{target}", env!("CARGO_MANIFEST_DIR"))).unwrap();
    let seeds: Vec<Vec<u8>> = files.map(|file| fs::read(file.unwrap().path()).unwrap()).collect();
    assert!(!seeds.is_empty());
    seeds
}

#[test]
fn every_seed_holds_its_property() {
    seeds("identity").iter().for_each(|seed| identity::check(seed));
    seeds("request").iter().for_each(|seed| request::check(seed));
    seeds("secrets").iter().for_each(|seed| secrets::check(seed));
    seeds("signatures").iter().for_each(|seed| signatures::check(seed));
    seeds("stored").iter().for_each(|seed| stored::check(seed));
}

/// Without a seed that verifies, the `signatures` target would never reach its assertions.
#[test]
fn every_scheme_has_a_seed_with_a_real_signature() {
    let seeds = seeds("signatures");
    for choice in 0..signatures::VERIFIERS {
        let headers = signatures::verifier(choice).sign(signatures::ID, signatures::BODY).unwrap();
        let lines =
            headers.iter().map(|(name, value)| format!("{name}:{}\n", value.to_str().unwrap()));
        let seed =
            [&[choice], lines.collect::<String>().as_bytes(), b"\n", signatures::BODY].concat();
        assert!(seeds.contains(&seed), "{}", seed.escape_ascii());
    }
}
