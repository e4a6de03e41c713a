//! Supervised actix actors as graph nodes, and the job engine built from them.
