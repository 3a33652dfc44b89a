//! What follows from the table of event types.

/// Takes the whole table. Every row gets a variant and a codec, and plain rows get their display.
macro_rules! event_types {
    (with_own_code { $($own:tt)* } plain { $($plain:tt)* }) => {
        kinds! { $($own)* $($plain)* }
        plain_kinds! { $($plain)* }
    };
}

/// Defines [`Kind`](crate::Kind), with its numbers, its names and the codec of its bodies.
macro_rules! kinds {
    ($(
        $(#[$doc:meta])*
        $number:literal $name:literal $variant:ident
        $(($inner:ident: $inner_type:ty))?
        $({ $($(#[$field_doc:meta])* $field:ident: $type:ty $(= later $place:literal)?,)* })?
    )*) => {
        /// What an event says. `tid` is the thread of the [`Event`](crate::Event).
        #[derive(Clone, Debug, PartialEq, Eq)]
        pub enum Kind {$(
            $(#[$doc])*
            $variant $(($inner_type))? $({ $($(#[$field_doc])* $field: $type,)* })?,
        )*}

        impl Kind {
            /// The number and name of every type of event.
            pub const TYPES: &[(u8, &str)] = &[$(($number, $name)),*];

            /// Files hold this as the record type, so a kind's number never changes.
            #[inline]
            pub fn number(&self) -> u8 {
                match self {
                    $(Self::$variant { .. } => $number,)*
                }
            }

            /// The `kind` that `ktrail dump --json` shows.
            pub fn name(&self) -> &'static str {
                match self {
                    $(Self::$variant { .. } => $name,)*
                }
            }

            /// Writes the fields in the table's order.
            #[inline(always)]
            pub(crate) fn write_fields(&self, body: &mut BodyWriter) {
                match self {$(
                    Self::$variant $(($inner))? $({ $($field),* })? => {
                        $(body.field($inner);)?
                        $($(body $(.later::<$place>())? .field($field);)*)?
                    }
                )*}
            }

            /// Reads what [`Self::write_fields`] wrote.
            #[inline(always)]
            pub(crate) fn read_fields(number: u8, body: &mut BodyReader) -> Result<Self, Malformed> {
                match number {
                    $($number => Ok(Self::$variant
                        $((body.field::<$inner_type>()?))?
                        $({ $($field: body $(.later::<$place>())? .field()?),* })?
                    ),)*
                    _ => Err(Malformed),
                }
            }
        }
    };
}

/// Defines what lets the tracker and `dump` take a plain event without naming it.
macro_rules! plain_kinds {
    ($(
        $(#[$doc:meta])*
        $number:literal $name:literal $variant:ident
        $({ $($(#[$field_doc:meta])* $field:ident: $type:ty $(= later $place:literal)?,)* })?
    )*) => {
        /// A pattern for every plain [`Kind`]: one that its [fields](Kind::plain_fields) describe
        /// well enough. Unlike `_`, it leaves the compiler to report any other kind that is missed.
        #[macro_export]
        macro_rules! plain_kind {
            () => { $($crate::Kind::$variant { .. })|* };
        }

        impl Kind {
            /// The name and value of each field of a [plain](plain_kind) event. Empty for others.
            pub fn plain_fields(&self) -> Vec<(&'static str, serde_json::Value)> {
                match self {
                    $(Self::$variant $({ $($field),* })? => {
                        vec![$($((stringify!($field), serde_json::json!($field))),*)?]
                    })*
                    _ => Vec::new(),
                }
            }
        }
    };
}
