// Works through generics and the standard library.
use std::collections::BTreeMap;

#[inline(never)]
fn index<const N: usize>(seed: [u8; N]) -> usize {
    let entries: BTreeMap<_, _> = (0..500usize).map(|i| (format!("{:?} {}", seed, i * 7919 % 1000), i)).collect();
    entries.len()
}

fn main() {
    println!("ready");
    let mut total = 0;
    while total != 1 {
        total += index([total as u8; 4]);
    }
}
