//! The fields of a [`Span`] as columns of integers, for the wire and for reading only what a query needs.

use crate::{CollectiveKind, Counts, GroupId, HostTime, Kind, LaneId, LinkId, NodeId, Span, SpanId, StepId, StringId};

/// A value that fits one integer, and is 0 by default.
trait Cell: Copy {
    fn to_cell(self) -> i64;
    fn from_cell(cell: i64) -> Self;
}

macro_rules! cells {
    ($($type:ty: |$value:ident| $to:expr, |$cell:ident| $from:expr;)*) => {
        $(impl Cell for $type {
            #[inline]
            fn to_cell(self) -> i64 {
                let $value = self;
                $to
            }

            #[inline]
            fn from_cell($cell: i64) -> Self {
                $from
            }
        })*
    };
}

cells! {
    i64: |value| value, |cell| cell;
    HostTime: |time| time.unix_ns(), |cell| Self::from_unix_ns(cell);
    NodeId: |id| id.0.into(), |cell| Self(cell as u32);
    StepId: |id| id.0.into(), |cell| Self(cell as u32);
    LaneId: |id| id.0.into(), |cell| Self(cell as u32);
    GroupId: |id| id.0.into(), |cell| Self(cell as u32);
    StringId: |id| id.0.into(), |cell| Self(cell as u32);
    SpanId: |id| id.0, |cell| Self(cell);
    LinkId: |id| id.0, |cell| Self(cell);
    Kind: |kind| kind as i64, |cell| Self::from_number(cell);
    Counts: |counts| counts as i64, |cell| Self::from_number(cell);
    CollectiveKind: |kind| kind as i64, |cell| Self::from_number(cell);
    Option<i64>: |value| value.map_or(0, |value| value.wrapping_add(1)), |cell| (cell != 0).then(|| cell.wrapping_sub(1));
    Option<u32>: |value| value.map_or(0, |value| i64::from(value) + 1), |cell| u32::try_from(cell.wrapping_sub(1)).ok();
}

macro_rules! fields {
    ($($variant:ident = $name:literal: $($path:ident).+,)*) => {
        #[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
        pub enum Field {
            $($variant,)*
            /// Its outputs and allocations, which are bytes and so no column of integers.
            Details,
        }

        impl Field {
            /// All but [`Self::Details`].
            pub const INTEGERS: &[Self] = &[$(Self::$variant),*];

            /// Its name on the wire.
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                    Self::Details => "details",
                }
            }

            /// Appends this field of each span. An absent sequence or peer is 0, and any other one more than itself.
            pub fn get(self, spans: &[Span], cells: &mut Vec<i64>) {
                match self {
                    $(Self::$variant => cells.extend(spans.iter().map(|span| span.$($path).+.to_cell())),)*
                    Self::Details => {}
                }
            }

            /// The reverse of [`Self::get`].
            pub fn set(self, spans: &mut [Span], cells: &[i64]) {
                let pairs = spans.iter_mut().zip(cells);
                match self {
                    $(Self::$variant => pairs.for_each(|(span, &cell)| span.$($path).+ = Cell::from_cell(cell)),)*
                    Self::Details => {}
                }
            }
        }
    };
}

fields! {
    Node = "node": node,
    Step = "step": step,
    Lane = "lane": lane,
    Kind = "kind": kind,
    Counts = "counts": counts,
    Start = "start_ns": start,
    Duration = "duration_ns": duration_ns,
    SelfTime = "self_ns": self_ns,
    Id = "id": id,
    Parent = "parent": parent,
    Link = "link": link,
    Label = "label": label,
    Shapes = "shapes": shapes,
    InputTypes = "input_types": input_types,
    FloatOps = "float_ops": float_ops,
    PayloadBytes = "payload_bytes": payload_bytes,
    CollectiveKind = "collective": call.kind,
    Group = "group": call.group,
    Sequence = "sequence": call.sequence,
    ElementType = "element_type": call.element_type,
    Peer = "peer": call.peer,
    RequestedBytes = "requested_bytes": memory.requested_bytes,
    PeakBytes = "peak_bytes": memory.peak_bytes,
    ResidualBytes = "residual_bytes": memory.residual_bytes,
    OutputBytes = "output_bytes": memory.output_bytes,
    TempBytes = "temp_bytes": memory.temp_bytes,
    PersistentBytes = "persistent_bytes": memory.persistent_bytes,
    AllocatorBytesInUse = "allocator_bytes_in_use": memory.allocator_bytes_in_use,
}
