//! Faults between one process and PostgreSQL.

use std::time::Duration;

use braidway_testbed::{Fault, Moment, Proxy, Target};
use fastrand::Rng;
use tokio::time::{sleep, timeout};

use super::run::{LONG_STALL, Run, linger};

pub(super) async fn harm(run: &Run, proxy: &Proxy, mut rng: Rng) {
    let mut until_long_stall = rng.u32(5..60);
    while !run.is_over() {
        linger(&mut rng, 1600).await;
        until_long_stall -= 1;
        if until_long_stall == 0 {
            until_long_stall = rng.u32(40..120);
            if run.is_long() {
                stall_for_long(run, proxy, rng.bool()).await;
            }
        }
        let (fault, verb) = match rng.bool() {
            true => (Fault::Cut, "cut"),
            false => (Fault::Stall, "stall"),
        };
        let trap = async |moment| {
            let sprung = timeout(Duration::from_secs(1), proxy.trap(moment, fault));
            sprung.await.is_ok()
        };
        let (name, most) = match rng.u8(..12) {
            0 => {
                proxy.strike(Target::All, fault);
                (Some(format!("{verb} the open connections")), 1000)
            }
            1 => {
                proxy.outage(Target::All, fault);
                (Some(format!("{verb} every connection for a while")), 2500)
            }
            2 => {
                proxy.strike(Target::Listeners, fault);
                (Some(format!("{verb} the listeners")), 1000)
            }
            3 => {
                proxy.delay(Duration::from_millis(rng.u64(5..150)));
                (Some("delay the connections".to_owned()), 1000)
            }
            4..8 => {
                let sprung = trap(Moment::BEFORE_COMMIT).await;
                (sprung.then(|| format!("{verb} just before COMMIT")), 600)
            }
            _ => {
                let sprung = trap(Moment::AFTER_COMMIT).await;
                (sprung.then(|| format!("{verb} just after COMMIT")), 600)
            }
        };
        if let Some(name) = name {
            run.count(&name);
        }
        linger(&mut rng, most).await;
        proxy.heal();
    }
}

/// The engine has to give these connections up by itself.
async fn stall_for_long(run: &Run, proxy: &Proxy, later_ones_too: bool) {
    if later_ones_too {
        proxy.outage(Target::All, Fault::Stall);
        run.count("stall every connection beyond the deadlines");
    } else {
        proxy.strike(Target::All, Fault::Stall);
        run.count("stall the open connections beyond the deadlines");
    }
    sleep(LONG_STALL).await;
    proxy.heal();
}
