//! Faults of a process: kills, freezes, stops, panics and a wrong clock.

use std::fs::{self, File};
use std::process::Stdio;

use braidway_testbed::SkewedClock;
use fastrand::Rng;
use rustix::process::{Pid, Signal, kill_process};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, Command};

use super::run::{Run, WORKERS, linger, until_none};
use crate::error::Result;
use crate::journal;

/// A slot for one worker. Like a service manager, it starts another when that one has gone.
pub(super) struct Seat<'a> {
    run: &'a Run,
    index: usize,
    url: String,
    rng: Rng,
    clock: SkewedClock,
    number: usize,
    child: Option<Child>,
}

impl<'a> Seat<'a> {
    pub(super) fn new(run: &'a Run, index: usize, url: &str, rng: Rng) -> Result<Self> {
        let mut seat = Self {
            clock: SkewedClock::new(run.options.folder.join(format!("clock-{index}")), 0),
            url: url.to_owned(),
            number: index,
            child: None,
            run,
            index,
            rng,
        };
        seat.revive()?;
        Ok(seat)
    }

    pub(super) fn name(&self) -> String {
        format!("w{}", self.number)
    }

    /// Starts a worker unless one is running. None may end by itself.
    pub(super) fn revive(&mut self) -> Result {
        if let Some(child) = &mut self.child {
            return match child.try_wait()? {
                Some(status) => Err(format!("{} ended by itself: {status}", self.name()).into()),
                None => Ok(()),
            };
        }
        self.number += WORKERS;
        let Run { options, .. } = self.run;
        let clock = match self.run.database.is_postgres() {
            true => &self.clock,
            false => &self.run.clock,
        };
        // Processes that cannot see each other's lock files are as good as on different machines.
        let machine = options.folder.join(format!("machine-{}", self.number % 2));
        fs::create_dir_all(&machine)?;
        let log = options.folder.join("log");
        let seed = options.seed.wrapping_mul(1 << 20) ^ self.number as u64;
        let mut child = Command::new(std::env::current_exe()?)
            .args(["worker", &self.url])
            .args([self.run.journal(), options.folder.clone()])
            .arg(format!("seat-{}", self.index))
            .args([self.number.to_string(), seed.to_string()])
            .envs(clock.environment())
            .env("TMPDIR", machine)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(File::options().create(true).append(true).open(log)?)
            .kill_on_drop(true)
            .spawn()?;
        // A panic counts only when the worker says that it happened.
        let mut panics = BufReader::new(child.stdout.take().expect("a pipe")).lines();
        let faults = self.run.faults.clone();
        tokio::spawn(async move {
            while let Ok(Some(fault)) = panics.next_line().await {
                *faults.lock().entry(fault).or_default() += 1;
            }
        });
        self.child = Some(child);
        Ok(())
    }

    pub(super) async fn kill(&mut self) -> Result {
        self.child.take().expect("a worker").kill().await?;
        self.run.count("kill");
        Ok(())
    }

    pub(super) async fn say(&mut self, command: &str) {
        if let Some(input) = self.child.as_mut().and_then(|child| child.stdin.as_mut()) {
            // It may just have exited.
            let _ = input.write_all(format!("{command}\n").as_bytes()).await;
        }
    }

    fn signal(&self, signal: Signal) -> Result {
        let id = self.child.as_ref().and_then(Child::id);
        let pid = id.and_then(|id| Pid::from_raw(id.try_into().ok()?));
        Ok(kill_process(pid.ok_or("no worker is running")?, signal)?)
    }

    pub(super) async fn harm(&mut self) -> Result {
        while !self.run.is_over() {
            // Faults go on past their time if they have kept the work from being done, as they may
            // on a slow machine. So they are then rarer, and the first worker leaves its inputs.
            let is_overtime = self.run.has_spent(1.0);
            linger(&mut self.rng, if is_overtime { 1500 } else { 500 }).await;
            self.revive()?;
            if is_overtime && self.index == 0 {
                self.rest().await;
                continue;
            }
            // Some panics can stop an engine, and a slot that it had leaked would go with it. So the
            // first worker has those in the first half only, and its last engine a long life.
            let fatal = self.index > 0 || !self.run.is_half_over();
            match self.rng.u8(..21) {
                // The first worker is never killed, so whatever it leaks or wedges is still there
                // at the end.
                0..2 if self.index > 0 => {
                    self.kill().await?;
                    linger(&mut self.rng, 300).await;
                    self.revive()?;
                }
                2..6 => self.freeze("freeze briefly", 0, 400).await?,
                6 => self.freeze("freeze beyond the lease", 1200, 1500).await?,
                7..9 if self.run.database.is_postgres() => {
                    self.clock.set(self.rng.i64(-7200..7200));
                    self.run.count("skew one process's clock");
                }
                12..14 => self.say("panic metric").await,
                9..12 if fatal => self.say("panic log line").await,
                14 if fatal => self.say("panic statement").await,
                15 if fatal => self.say("panic waker").await,
                20 => self.rest().await,
                _ => self.say("panic handler").await,
            }
        }
        Ok(())
    }

    async fn rest(&mut self) {
        self.say("rest").await;
        self.run.count("stop the pipelines for a while");
    }

    async fn freeze(&mut self, fault: &str, least: u64, more: u64) -> Result {
        self.signal(Signal::STOP)?;
        self.run.count(fault);
        tokio::time::sleep(std::time::Duration::from_millis(least)).await;
        linger(&mut self.rng, more).await;
        self.signal(Signal::CONT)
    }
}

impl Run {
    /// The living workers that have not noted `event`.
    pub(super) fn silent(&self, seats: &[Seat<'_>], event: &str) -> Result<Vec<String>> {
        let mut journal = journal::read(&self.journal())?;
        journal.retain(|entry| entry.event == event);
        let names = seats.iter().map(Seat::name);
        let silent = names.filter(|name| !journal.iter().any(|entry| entry.worker == *name));
        Ok(silent
            .map(|name| format!("{name} is not {event}"))
            .collect())
    }

    pub(super) async fn hear(&self, seats: &[Seat<'_>], event: &str) -> Result<Vec<String>> {
        until_none(async || self.silent(seats, event)).await
    }
}
