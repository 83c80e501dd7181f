//! Describes where a value comes from, and so whether a commit can reproduce it.

/// Identifies a column by the index of its relation, and its index within that relation.
pub type ColumnId = (usize, usize);

/// Where a value comes from, which decides whether the commit can reproduce it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum ValueOrigin {
    /// `NULL`, or the value that the column already has.
    Absent,
    Constant,
    /// A value that is determined by other values which the commit compares.
    Row,
    Time,
    /// A random value or a new id.
    Random,
    /// A trigger's record of a row or an event, which contains both generated and fixed values.
    Record,
    /// A value read from a column that gets generated values. Only the actual rows can show whether
    /// this value is one of them.
    Copy(ColumnId),
    /// A value read from something that the commit does not compare.
    Unknown,
    /// A value that is computed from a generated value, but is not one itself.
    Dependent,
}

impl ValueOrigin {
    /// Returns whether the value is the same in the preview and the commit.
    pub fn is_fixed(self) -> bool {
        matches!(self, Self::Absent | Self::Constant | Self::Row)
    }

    pub fn is_generated(self) -> bool {
        matches!(self, Self::Time | Self::Random | Self::Record | Self::Copy(_))
    }

    /// Returns the origin of a value that is computed from `parts` in an arbitrary way.
    pub fn derived_from(parts: impl IntoIterator<Item = Self>) -> Self {
        parts.into_iter().fold(Self::Constant, |all, part| match (all, part) {
            _ if all == Self::Dependent || part == Self::Dependent || part.is_generated() => {
                Self::Dependent
            }
            (Self::Unknown, _) | (_, Self::Unknown) => Self::Unknown,
            (Self::Constant, Self::Constant) => Self::Constant,
            _ => Self::Row,
        })
    }
}

/// The origin of a value, and which rows get it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct TracedValue {
    pub origin: ValueOrigin,
    /// Some rows do not get a generated value.
    pub is_optional: bool,
    /// The rows that get a generated value may differ between the preview and the commit.
    pub is_unstable: bool,
}

impl From<ValueOrigin> for TracedValue {
    fn from(origin: ValueOrigin) -> Self {
        Self { origin, is_optional: false, is_unstable: false }
    }
}

impl TracedValue {
    /// Returns the result of choosing one of `branches`. `is_stable` says that the choice depends
    /// only on values that the commit compares.
    pub fn one_of(branches: &[Self], is_stable: bool) -> Self {
        let all = ValueOrigin::derived_from(branches.iter().map(|branch| branch.origin));
        let (generated, others): (Vec<Self>, Vec<Self>) =
            branches.iter().partition(|branch| branch.origin.is_generated());
        let Some(Self { origin, .. }) = generated.first().copied() else {
            let is_absent = others.iter().all(|other| other.origin == ValueOrigin::Absent);
            return match all {
                _ if is_absent && is_stable => ValueOrigin::Absent.into(),
                _ if is_stable => ValueOrigin::derived_from([all, ValueOrigin::Row]).into(),
                _ => ValueOrigin::derived_from([all, ValueOrigin::Unknown]).into(),
            };
        };
        let is_compatible = |other: &Self| {
            other.origin == ValueOrigin::Absent
                || (is_stable && origin == ValueOrigin::Time && other.origin.is_fixed())
        };
        if generated.iter().any(|branch| branch.origin != origin)
            || (generated.len() > 1 && !is_stable)
            || !others.iter().all(is_compatible)
        {
            return ValueOrigin::Dependent.into();
        }
        Self {
            origin,
            is_optional: !others.is_empty() || generated.iter().any(|branch| branch.is_optional),
            is_unstable: !is_stable || generated.iter().any(|branch| branch.is_unstable),
        }
    }
}
