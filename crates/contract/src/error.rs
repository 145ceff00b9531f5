//! What can go wrong.

pub use os::{escape, quote, quote_path};

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// The lock stayed busy for the whole timeout.
    Timeout,
    QueueFull,
    Deadlock,
    /// The place that grants the lock cannot be used.
    Unavailable,
    /// As `Unavailable`, but expected to pass: worth another try while there is time.
    Stalled,
    /// As `Unavailable`, but at once and with no effect: the place cannot be used as it is set up.
    Refused,
    /// The hold ended before its release.
    Lost,
    /// This kind of lock cannot do what was asked.
    Unsupported,
    /// An argument or a setting is wrong.
    Invalid,
    /// The caller broke off the wait.
    Interrupted,
}

/// Boxed, so that a `Result` on the fast path fits in registers.
#[derive(Debug, Clone, thiserror::Error)]
#[error("{}", .0.1)]
pub struct Error(Box<(Kind, String)>);

impl Error {
    #[cold]
    pub fn new(kind: Kind, message: impl Into<String>) -> Self {
        Self(Box::new((kind, message.into())))
    }

    pub fn kind(&self) -> Kind {
        self.0.0
    }

    /// Puts `lead` before a backend's message, which does not know the lock it is about.
    #[cold]
    pub fn after(self, lead: &str) -> Self {
        Self::new(self.kind(), format!("{lead}: {self}."))
    }
}

impl From<os::Failure> for Error {
    fn from(failure: os::Failure) -> Self {
        match failure {
            os::Failure::Lasting(cause) => Self::new(Kind::Unavailable, cause),
            os::Failure::Passing(cause) => Self::new(Kind::Stalled, cause),
        }
    }
}

/// `fail!(Kind, "format", ...)` is an [`Error`].
#[macro_export]
macro_rules! fail {
    ($kind:ident, $($format:tt)+) => {
        $crate::error::Error::new($crate::error::Kind::$kind, format!($($format)+))
    };
}
pub use fail;
