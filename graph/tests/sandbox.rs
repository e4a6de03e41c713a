//! The rings and the kernel's `membarrier`. Registration holds for the whole process, so this
//! binary has one test.

#![cfg(all(target_os = "linux", not(loom), not(miri)))]
#![allow(unsafe_code)]

use std::{io, thread};

use braidway_graph::{Edge, Graph, Inlining};
use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_K, BPF_LD, BPF_RET, BPF_W, c_ulong};
use rustix::thread::{MembarrierCommand, membarrier, membarrier_query};

/// Enough sends that nobody waits for to make a ring stop fencing.
const QUIET: u32 = 1000;

fn has_barrier() -> bool {
    membarrier(MembarrierCommand::PrivateExpedited).is_ok()
}

/// Has the kernel refuse `membarrier` to this thread, and to those that it starts.
fn enter_sandbox() {
    let step = |code: u32, k: u32, skip_unless_equal: u8| libc::sock_filter {
        code: code as u16,
        jt: 0,
        jf: skip_unless_equal,
        k,
    };
    let mut steps = [
        step(BPF_LD | BPF_W | BPF_ABS, 0, 0),
        step(BPF_JMP | BPF_JEQ | BPF_K, libc::SYS_membarrier as u32, 1),
        step(
            BPF_RET | BPF_K,
            libc::SECCOMP_RET_ERRNO | libc::EPERM as u32,
            0,
        ),
        step(BPF_RET | BPF_K, libc::SECCOMP_RET_ALLOW, 0),
    ];
    let program = libc::sock_fprog {
        len: steps.len() as u16,
        filter: steps.as_mut_ptr(),
    };
    let [on, unused, mode]: [c_ulong; 3] = [1, 0, libc::SECCOMP_MODE_FILTER.into()];
    // SAFETY: these are the arguments that `prctl(2)` gives, and the program outlives the call.
    let entered = unsafe {
        libc::prctl(libc::PR_SET_NO_NEW_PRIVS, on, unused, unused, unused) == 0
            && libc::prctl(libc::PR_SET_SECCOMP, mode, &raw const program) == 0
    };
    assert!(entered, "{}", io::Error::last_os_error());
}

#[test]
fn rings_register_before_any_send_and_outlive_a_later_refusal() {
    let is_offered = membarrier_query().contains_command(MembarrierCommand::PrivateExpedited);
    assert!(!has_barrier());
    let (mut outlet, mut inlet) = Edge::new(1024).single_channel().unwrap();
    assert_eq!(has_barrier(), is_offered);

    let mut graph = Graph::builder("inline");
    let (mut source, flow) = graph.inline_source::<u32>("in", Inlining::WithoutWorker);
    flow.sink("out", drop);
    let running = graph.build().unwrap().start().unwrap();
    source.emit_iter(0..QUIET).unwrap();
    outlet.blocking_send_iter(0..QUIET).unwrap();
    for n in 0..QUIET {
        assert_eq!(inlet.try_recv(), Ok(n));
        // Each send is a move of its own, however an iterator's are batched.
        outlet.blocking_send(n).unwrap();
    }

    enter_sandbox();
    assert!(!has_barrier());

    // Waiting on the ring, sealing it and calling the inline chain back each need the barrier.
    thread::spawn(move || (QUIET..100_000).try_for_each(|n| outlet.blocking_send(n).map(drop)));
    assert!(inlet.into_iter().eq(0..100_000));
    let account = running.stop().unwrap();
    assert_eq!(account.node("out").unwrap().delivered, QUIET.into());
}
