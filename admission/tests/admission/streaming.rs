//! An adapter over a real socket, whose streaming response outlives its producer.

use std::{future::ready, io, net::SocketAddr, sync::Arc};

use braidway_admission::{Guard, Outcome, Owner, Receipt, Resource};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    sync::{mpsc, oneshot},
};

use crate::rig::{Rig, is_pending, request};

/// Answers one client with `name`, and sends the rest of the response when told to.
async fn serve(name: u8) -> (SocketAddr, oneshot::Sender<()>) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (address, (finish, finished)) = (listener.local_addr().unwrap(), oneshot::channel());
    tokio::spawn(async move {
        let (mut client, _) = listener.accept().await.unwrap();
        client.write_u8(name).await.unwrap();
        finished.await.unwrap();
        client.write_all(b"rest").await.unwrap();
    });
    (address, finish)
}

struct Response {
    receipt: Receipt<u32>,
    body: TcpStream,
    _guard: Guard,
}

impl Response {
    async fn open(rig: &Rig, server: &Resource<SocketAddr>) -> Self {
        let (hand_over, opened) = oneshot::channel();
        let receipt = rig
            .endpoint
            .start(request(1).using(server), |call| async move {
                let guard = call.hold()?;
                let mut body = TcpStream::connect(call.resource()).await.unwrap();
                let name = body.read_u8().await.map(u32::from);
                hand_over.send((body, guard)).unwrap();
                call.resolve(Outcome::from(name))
            });
        let receipt = receipt.await.unwrap();
        let (body, _guard) = opened.await.unwrap();
        Self {
            receipt,
            body,
            _guard,
        }
    }

    async fn finish(mut self) -> String {
        let mut rest = String::new();
        self.body.read_to_string(&mut rest).await.unwrap();
        rest
    }
}

#[tokio::test]
async fn an_open_stream_keeps_its_generation_across_a_replacement() {
    let ((first, finish_first), (second, finish_second)) = (serve(1).await, serve(2).await);
    let (rig, (report, mut cleaned)) = (Rig::new(), mpsc::unbounded_channel());
    let build = |address: Arc<SocketAddr>| ready(io::Result::Ok(*address));
    let cleanup = move |old: Arc<SocketAddr>| ready(report.send(*old));
    let owner = Owner::new("server", Default::default(), build, cleanup).unwrap();

    owner.configure(first).await.unwrap();
    let old = Response::open(&rig, owner.resource()).await;
    owner.configure(second).await.unwrap();
    let new = Response::open(&rig, owner.resource()).await;
    assert_eq!(old.receipt.wait().await.value(), Some(&1));
    finish_second.send(()).unwrap();
    assert_eq!(new.finish().await, "rest");

    let record = rig.inbox.next_released().await.unwrap();
    assert_eq!(record.snapshot().value(), Some(&2));
    record.ack().unwrap();
    assert!(cleaned.is_empty() && is_pending(rig.runtime.close()));

    finish_first.send(()).unwrap();
    assert_eq!(old.finish().await, "rest");
    rig.runtime.close().await;
    assert_eq!(cleaned.recv().await, Some(first));
    let record = rig.inbox.next_released().await.unwrap();
    assert_eq!(record.snapshot().source().unwrap().generation, 1);
    record.ack().unwrap();
    owner.close().await.unwrap();
}
