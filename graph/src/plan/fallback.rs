//! Why an edge is not carried as it might have been.

use std::fmt;

/// An optimisation that was passed over on one edge, or a declaration that was improved on.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Fallback {
    /// The edge's producing node.
    pub from: String,
    /// The edge's consuming node.
    pub to: String,
    /// What decided it.
    pub reason: Reason,
}

/// Declares [`Reason`] from one table, so that a variant's code, text and documentation agree.
macro_rules! reasons {
    ($($variant:ident, $code:literal, $text:literal;)+) => {
        /// The cause of a [`Fallback`]. It displays as a sentence for people.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[non_exhaustive]
        pub enum Reason {
            $(#[doc = concat!("`", $code, "`: ", $text, ".")] $variant,)+
        }

        impl Reason {
            /// A name that stays the same when the sentence changes.
            pub fn code(self) -> &'static str {
                match self {
                    $(Self::$variant => $code,)+
                }
            }
        }

        impl fmt::Display for Reason {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(match self {
                    $(Self::$variant => $text,)+
                })
            }
        }
    };
}

reasons! {
    Disabled, "fusion.disabled",
        "fusion is switched off for the graph";
    RequiresWorkerPlacement, "fusion.requires_worker_placement",
        "a pin, a wait strategy or spreading calls for a thread of the graph";
    ConflictingExplicitPins, "fusion.conflicting_explicit_pins",
        "both the sink and the thread before it are pinned";
    NonLinearTopology, "fusion.non_linear_topology",
        "the flow branches or joins here";
    NonFusibleStage, "fusion.non_fusible_stage",
        "nodes of these kinds do not share a thread";
    BatchStage, "fusion.batch_stage",
        "a batch stage shares its thread only with a sink after it";
    NonFusibleEdge, "fusion.non_fusible_edge",
        "the edge was declared unfused";
    EdgeKind, "fusion.non_fusible_edge.kind",
        "the edge is made for several producers";
    EdgeOverflow, "fusion.non_fusible_edge.overflow",
        "the edge's overflow policy needs a ring";
    EdgeBatch, "fusion.non_fusible_edge.batch",
        "the edge is read in batches, which gather in its ring";
    CustomHandler, "source_inline.custom_exception_handler",
        "the graph has a failure handler of its own";
    MultiProducerSource, "source_inline.multi_producer_source",
        "the source shares its edge with other producers";
    SpecializedToSpsc, "source.specialized_to_spsc",
        "the source has one producer, so it got the faster ring";
}
