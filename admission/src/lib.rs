//! Bounded admission of operations, with receipts and evidence.
