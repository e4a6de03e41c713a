//! One finite operation, and a receiver that learns of it independently of its caller.
//!
//! Run it with `cargo run --example receiver`.

use braidway_admission::{
    CancellationToken, Endpoint, Error, Inbox, InboxOptions, Options, Outcome, Request, Runtime,
};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let runtime = Runtime::new(&CancellationToken::new(), Options::default())?;
    let inbox = Inbox::new(InboxOptions::default())?;
    let receiver = tokio::spawn(receive(inbox.clone()));

    let text = "every item is accounted for";
    let request = Request::new("text.count", text.len() as u64, 8);
    let receipt = Endpoint::new(&runtime, &inbox)
        .start(request, async move |call| {
            call.resolve(Outcome::value(text.split(' ').count()))
        })
        .await?;
    println!("the caller got {:?}", receipt.wait().await.result()?);

    runtime.close().await;
    inbox.seal();
    assert_eq!(receiver.await??, 5);
    assert_eq!(inbox.inspect().outstanding, 0);
    Ok(())
}

/// Adds up the words of every record.
async fn receive(inbox: Inbox<usize>) -> Result<usize, Error> {
    let mut words = 0;
    while let Some(delivery) = inbox.next_released().await {
        let record = delivery.snapshot();
        println!(
            "the receiver got {:?} from {}",
            record.value(),
            record.label()
        );
        words += record.value().unwrap_or(&0);
        delivery.ack()?;
    }
    Ok(words)
}

#[test]
fn the_receiver_sees_what_the_caller_saw() {
    main().unwrap();
}
