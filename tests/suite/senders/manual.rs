//! The manual's table of senders says what the registry does.

use std::time::Duration;

use hooklatch::Provider;

fn span(time: Duration) -> String {
    let seconds = time.as_secs();
    let units = [(86_400, "d"), (3600, "h"), (60, "min"), (1, "s")];
    let (size, unit) = units.into_iter().find(|(size, _)| seconds.is_multiple_of(*size)).unwrap();
    format!("{} {unit}", seconds / size)
}

#[test]
fn each_sender_has_one_row_with_its_figures() {
    let page = include_str!("../../../docs/providers.md");
    let table = page.split("\n\n").find(|block| block.starts_with("| Provider |")).unwrap();
    let rows: Vec<Vec<&str>> =
        table.lines().skip(2).map(|line| line.split('|').map(str::trim).collect()).collect();
    let mut providers = Provider::all();
    providers.sort_by_key(Provider::name);
    assert_eq!(rows.len(), providers.len());
    for (row, provider) in rows.iter().zip(providers) {
        let expected = [
            format!("`{}`", provider.name()),
            span(provider.timeout()),
            span(provider.retention()),
        ];
        assert_eq!([row[1], row[6], row[8]].map(|cell| cell.trim_end_matches(" ?")), expected);
        let retries = row[7].split([' ', ',', ';']).next().unwrap().replace("none", "0");
        assert_eq!(retries, provider.retries().waits.len().to_string(), "{}", provider.name());
    }
}
