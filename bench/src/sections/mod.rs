pub mod order;
pub mod peers;
pub mod scale;
pub mod spool;
pub mod steady;
pub mod verify;
pub mod wide;

fn header(columns: &str) {
    println!("| {columns} |\n|{}", "---|".repeat(columns.split('|').count()));
}
