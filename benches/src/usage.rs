//! What a process has used, as Linux counts it.

use std::fs;
use std::time::Duration;

use anyhow::{Context, Result};

/// The most memory that was resident at once.
pub fn peak_bytes() -> Result<u64> {
    peak_bytes_of(std::process::id())
}

/// The same for another process, while it lives.
pub fn peak_bytes_of(process: u32) -> Result<u64> {
    let status = fs::read_to_string(format!("/proc/{process}/status"));
    let status = status.context("this row needs Linux")?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:"));
    let kibibytes = line.and_then(|line| line.split_whitespace().next());
    Ok(kibibytes.context("no VmHWM")?.parse::<u64>()? * 1024)
}

/// The CPU time, the kernel's included, of the living threads whose names begin with `prefix`.
pub fn cpu_time(prefix: &str) -> Result<Duration> {
    let mut total = Duration::ZERO;
    for thread in fs::read_dir("/proc/self/task").context("this row needs Linux")? {
        let thread = thread?.path();
        let read = |file| fs::read_to_string(thread.join(file));
        // A thread may have ended since it was listed.
        if let (Ok(name), Ok(times)) = (read("comm"), read("schedstat"))
            && name.starts_with(prefix)
        {
            let nanoseconds = times.split(' ').next().context("no time in schedstat")?;
            total += Duration::from_nanos(nanoseconds.parse()?);
        }
    }
    Ok(total)
}
