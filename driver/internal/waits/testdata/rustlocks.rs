// One thread waits for a mutex. Another waits on a condition that was notified twice before, so that both expect
// the value 2 in their futex.
use std::sync::{Arc, Condvar, Mutex};
use std::thread::{self, Builder};

fn main() {
    let held = Arc::new(Mutex::new(0));
    let wanted = held.clone();
    let _guard = held.lock();
    let _ = Builder::new().name("mutex".into()).spawn(move || drop(wanted.lock()));
    let _ = Builder::new().name("condvar".into()).spawn(|| {
        let (mutex, condition) = (Mutex::new(0), Condvar::new());
        condition.notify_one();
        condition.notify_one();
        drop(condition.wait(mutex.lock().unwrap()));
    });
    println!("ready");
    loop {
        thread::park();
    }
}
