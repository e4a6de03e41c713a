use braidway_admission::{Call, Delivery, Guard, Outcome};

fn resolve(call: Call<u32>) {
    let _ = call.resolve(Outcome::empty());
    let _ = call.resolve(Outcome::empty());
}

fn release(guard: Guard) {
    guard.release();
    guard.release();
}

fn settle(delivery: Delivery<u32>) {
    delivery.retry();
    let _ = delivery.ack();
}

fn main() {}
