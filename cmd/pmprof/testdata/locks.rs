// One thread waits for a Mutex, which stores no owner, and one on a Condvar.
use std::sync::{Condvar, Mutex};
use std::{thread, time::Duration};

static LEDGER: Mutex<u32> = Mutex::new(0);
static QUEUE: Mutex<u32> = Mutex::new(0);
static FILLED: Condvar = Condvar::new();

fn main() {
    let _held = LEDGER.lock();
    thread::spawn(|| drop(LEDGER.lock()));
    thread::spawn(|| drop(FILLED.wait_while(QUEUE.lock().unwrap(), |_| true)));
    println!("ready");
    thread::sleep(Duration::from_secs(9999));
}
