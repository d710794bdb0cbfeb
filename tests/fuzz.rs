//! What the fuzz tests share. Each stands beside its parser, and `ROWVAULT_TEST_SEEDS` makes it longer.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::io::Write;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;

use fastrand::Rng;

/// No seed's cases take this long, however busy the machine.
const PATIENCE: Duration = Duration::from_secs(120);

/// What a parser may hold at once: so much in any case, and so much for each byte of its input.
const BASE_BYTES: usize = 64 << 10;
const BYTES_PER_BYTE: usize = 32;

/// Runs `case` so many times for each seed. A panic or a hang names the seed.
pub fn cases(count: u32, mut case: impl FnMut(&mut Rng)) {
    let seeds = std::env::var("ROWVAULT_TEST_SEEDS").map_or(8, |seeds| seeds.parse().unwrap());
    let test = std::thread::current().name().unwrap_or_default().to_owned();
    let (begun, watched) = channel();
    std::thread::spawn(move || {
        let mut seed = 0;
        loop {
            match watched.recv_timeout(PATIENCE) {
                Ok(next) => seed = next,
                Err(RecvTimeoutError::Disconnected) => return,
                Err(RecvTimeoutError::Timeout) => {
                    // Past the test runner, which would keep it back.
                    writeln!(std::io::stderr(), "{test} hangs with seed {seed}").ok();
                    std::process::abort();
                }
            }
        }
    });
    for seed in 0..seeds {
        begun.send(seed).unwrap();
        let mut random = Rng::with_seed(seed);
        let outcome = catch_unwind(AssertUnwindSafe(|| (0..count).for_each(|_| case(&mut random))));
        assert!(outcome.is_ok(), "with seed {seed}");
    }
}

/// The same for a `case` that says whether its input was accepted. Neither answer may be rare.
pub fn both_ways(count: u32, mut case: impl FnMut(&mut Rng) -> bool) {
    let mut answers = [0_u64; 2];
    cases(count, |random| answers[usize::from(case(random))] += 1);
    let [refused, accepted] = answers;
    assert!(refused.min(accepted) * 25 > refused + accepted, "{accepted} accepted and {refused} refused");
}

/// Half of the time, with a few characters dropped, repeated or put in.
pub fn mangle(random: &mut Rng, text: &str) -> String {
    let mut chars: Vec<char> = text.chars().collect();
    while random.bool() {
        let at = random.usize(..=chars.len());
        let span = at..chars.len().min(at + random.usize(1..4));
        let new = match random.u8(..4) {
            0 => Vec::new(),
            1 => chars[span.clone()].repeat(random.usize(2..30)),
            2 => vec![random.char(..)],
            _ => vec![random.choice(['\0', ' ', '-', '.', '9', 'İ', 'ß', '\u{a0}', '\u{feff}']).unwrap()],
        };
        chars.splice(span, new);
    }
    chars.into_iter().collect()
}

/// Fails if `parse` takes more memory than an input of that length accounts for.
#[track_caller]
pub fn bounded<T>(input_bytes: usize, parse: impl FnOnce() -> T) -> T {
    HELD.set((0, 0));
    let parsed = parse();
    let peak = HELD.get().1.unsigned_abs();
    assert!(peak <= BASE_BYTES + BYTES_PER_BYTE * input_bytes, "{input_bytes} bytes of input took {peak}");
    parsed
}

thread_local! {
    /// The bytes that this thread has allocated and not freed, and the most that they have been.
    static HELD: Cell<(isize, isize)> = const { Cell::new((0, 0)) };
}

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

fn count(bytes: isize) {
    let (held, peak) = HELD.get();
    HELD.set((held + bytes, peak.max(held + bytes)));
}

// SAFETY: every call goes to the system's allocator as it came, and counting allocates nothing.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        count(layout.size().cast_signed());
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        count(-layout.size().cast_signed());
        unsafe { System.dealloc(pointer, layout) }
    }

    unsafe fn realloc(&self, pointer: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        count(size.cast_signed() - layout.size().cast_signed());
        unsafe { System.realloc(pointer, layout, size) }
    }
}
