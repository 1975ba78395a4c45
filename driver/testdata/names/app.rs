// Spins in serve, or with an argument calls tick three times.
use std::hint::black_box;

#[inline(never)]
fn tick(n: u32) -> u32 { black_box(n) + 1 }

#[inline(never)]
fn serve() {
    println!("ready");
    while black_box(true) {}
}

fn main() {
    if std::env::args().len() > 1 {
        black_box(tick(tick(tick(black_box(0)))));
    } else {
        serve();
    }
    black_box(0);
}
