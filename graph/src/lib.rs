//! Static dataflow graphs over bounded rings.
