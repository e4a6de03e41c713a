//! Faults between one process and PostgreSQL.

use std::time::Duration;

use braidway_testbed::{Fault, Moment, Proxy, Target};
use fastrand::Rng;
use tokio::time::timeout;

use super::{Run, linger};

pub(super) async fn harm(run: &Run, proxy: &Proxy, mut rng: Rng) {
    while !run.is_over() {
        linger(&mut rng, 1600).await;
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
