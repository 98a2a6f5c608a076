pub mod history;
pub mod one;
pub mod order;
pub mod peers;
pub mod scale;
pub mod senders;
pub mod spool;
pub mod steady;
pub mod verify;
pub mod wide;

fn header(columns: &str) {
    println!("| {columns} |\n|{}", "---|".repeat(columns.split('|').count()));
}

fn compare(rate: f64, usual: f64) -> String {
    format!("{rate:.0} and {usual:.0} events/s: {:.0}%", 100.0 * rate / usual)
}
