use std::time::{Duration, SystemTime, UNIX_EPOCH};

/// A time on the store's clock, in whole milliseconds between 1970 and the year 9999.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Timestamp(u64);

impl Timestamp {
    /// The start of the year 9999, which every store can hold. Later times are clamped to it.
    pub const MAX: Self = Self(253_370_764_800_000);

    /// The time this many milliseconds after the Unix epoch.
    #[must_use]
    pub fn from_millis(millis: u64) -> Self {
        Self(millis).min(Self::MAX)
    }

    /// Milliseconds since the Unix epoch.
    #[must_use]
    pub const fn as_millis(self) -> u64 {
        self.0
    }

    /// The first timestamp that is not before `time`.
    #[must_use]
    pub fn not_before(time: SystemTime) -> Self {
        Self(millis_rounded_up(time.duration_since(UNIX_EPOCH).unwrap_or_default()))
    }

    /// The time `span` later.
    #[must_use]
    pub fn plus(self, span: Duration) -> Self {
        Self::from_millis(self.0 + millis_rounded_up(span))
    }

    /// The time `span` earlier.
    #[must_use]
    pub fn minus(self, span: Duration) -> Self {
        Self(self.0.saturating_sub(millis_rounded_up(span)))
    }

    /// How long after `earlier` this is, or zero.
    #[must_use]
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_millis(self.0.saturating_sub(earlier.0))
    }
}

impl From<Timestamp> for SystemTime {
    fn from(time: Timestamp) -> Self {
        UNIX_EPOCH + Duration::from_millis(time.0)
    }
}

fn millis_rounded_up(span: Duration) -> u64 {
    let millis = span.as_nanos().div_ceil(1_000_000);
    u64::try_from(millis).unwrap_or(u64::MAX).min(Timestamp::MAX.0)
}

/// When a task falls due.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum When {
    /// At this time.
    At(Timestamp),
    /// This long after the store makes the write, by the store's clock.
    After(Duration),
}

impl When {
    /// As soon as the write is made.
    pub const NOW: Self = Self::After(Duration::ZERO);

    /// No sooner than `delay` after the write.
    pub(crate) fn delayed(delay: Duration) -> Self {
        if delay.is_zero() {
            return Self::NOW;
        }
        // A store's clock rounds down, which would otherwise cut up to a millisecond off.
        Self::After(delay.saturating_add(Duration::from_millis(1)))
    }

    /// The time meant, for a write made at `now`.
    #[must_use]
    pub fn resolve(self, now: Timestamp) -> Timestamp {
        match self {
            Self::At(time) => time,
            Self::After(span) => now.plus(span),
        }
    }
}
