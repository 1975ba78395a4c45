// This is holds.c with Rust's own mutex.
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::Mutex;
use std::time::Instant;

static LOCK: Mutex<()> = Mutex::new(());
static IN_A: AtomicU64 = AtomicU64::new(0);
static IN_B: AtomicU64 = AtomicU64::new(0);
static THOUGHT: AtomicU64 = AtomicU64::new(0);

fn spin(length: u128) -> u64 {
    let start = Instant::now();
    while start.elapsed().as_micros() < length {}
    start.elapsed().as_micros() as u64
}

#[inline(never)]
fn site_a() {
    IN_A.fetch_add(spin(300), Relaxed);
}

#[inline(never)]
fn site_b() {
    IN_B.fetch_add(spin(300), Relaxed);
}

#[inline(never)]
fn think() {
    THOUGHT.fetch_add(spin(200), Relaxed);
}

fn work(mut seed: u32) {
    loop {
        seed = seed.wrapping_mul(1103515245).wrapping_add(12345);
        let guard = LOCK.lock().unwrap();
        if seed >> 30 == 0 { site_b() } else { site_a() }
        drop(guard);
        think();
    }
}

fn main() {
    for seed in 1..=4 {
        std::thread::spawn(move || work(seed));
    }
    loop {
        println!("a={} b={}", IN_A.load(Relaxed), IN_B.load(Relaxed));
        if std::io::stdin().read_line(&mut String::new()).unwrap_or(0) == 0 {
            return;
        }
    }
}
