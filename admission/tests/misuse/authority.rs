use braidway_admission::Receipt;

fn close(receipt: Receipt<u32>) {
    receipt.close();
}

fn convert(receipt: Receipt<u32>) -> Receipt<i32> {
    receipt
}

fn main() {}
