//! The comparison with the peers, as horizontal bars.

pub struct Bar {
    pub label: String,
    pub rate: f64,
    pub is_ours: bool,
}

pub fn svg(bars: &[Bar]) -> String {
    const ROW: usize = 26;
    let most = bars.iter().map(|bar| bar.rate).fold(1.0, f64::max);
    let rows = (1..).zip(bars).map(|(row, Bar { label, rate, is_ours })| {
        let (top, width, colour) =
            (16 + ROW * row, 380.0 * rate / most, if *is_ours { "#0b6bcb" } else { "#a3adb8" });
        let text = top + 14;
        format!(
            "<text x='330' y='{text}' text-anchor='end'>{label}</text>\
             <rect x='340' y='{top}' width='{width:.0}' height='19' fill='{colour}'/>\
             <text x='{:.0}' y='{text}'>{:.1}k</text>\n",
            346.0 + width,
            rate / 1000.0
        )
    });
    format!(
        "<svg xmlns='http://www.w3.org/2000/svg' width='780' height='{}' font-family='sans-serif' font-size='13'>\n\
         <rect width='100%' height='100%' fill='white'/>\n\
         <text x='390' y='24' text-anchor='middle' font-weight='bold'>Events handled per second (1 KiB, 64 connections)</text>\n\
         {}</svg>\n",
        ROW * (bars.len() + 2),
        rows.collect::<String>()
    )
}
