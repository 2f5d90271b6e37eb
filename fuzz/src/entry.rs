//! Gives each input to the target's `check`, which panics if a property does not hold.

#[cfg(fuzzing)]
libfuzzer_sys::fuzz_target!(|input: &[u8]| crate::check(input));

/// Without libFuzzer, a target checks the files that it is given, which suits a debugger.
#[cfg(not(fuzzing))]
pub fn main() -> std::io::Result<()> {
    let mut files = std::env::args_os().skip(1);
    files.try_for_each(|file| std::fs::read(file).map(|input| crate::check(&input)))
}
