//! Sources and sinks for Braidway, each behind a feature.
