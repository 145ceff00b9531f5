//! A connection of the libpq that `pdo_pgsql` has loaded. Baton does not link to one of its own.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::os::fd::RawFd;
use std::sync::OnceLock;

use baton_sql::{Failure, Row, State};

type Handle = *mut c_void;
type Receiver = Option<extern "C" fn(Handle, Handle)>;

/// Declares `Library`, with these functions as `libpq-fe.h` has them.
macro_rules! library {
    ($($name:ident($($parameter:ty),*) $(-> $returns:ty)?;)*) => {
        #[expect(non_snake_case, reason = "they are libpq's names")]
        struct Library {
            $($name: unsafe extern "C" fn($($parameter),*) $(-> $returns)?,)*
        }

        fn find() -> Option<Library> {
            Some(Library {$(
                // SAFETY: the name is a C string, and a symbol of that name has that type.
                $name: unsafe {
                    let name = concat!(stringify!($name), "\0").as_ptr().cast();
                    std::mem::transmute::<Handle, Option<unsafe extern "C" fn($($parameter),*) $(-> $returns)?>>(
                        libc::dlsym(libc::RTLD_DEFAULT, name),
                    )?
                },
            )*})
        }
    };
}

library! {
    PQtransactionStatus(Handle) -> c_int;
    PQsocket(Handle) -> c_int;
    PQbackendPID(Handle) -> c_int;
    PQsetNoticeReceiver(Handle, Receiver, Handle) -> Receiver;
    PQsendQuery(Handle, *const c_char) -> c_int;
    PQconsumeInput(Handle) -> c_int;
    PQisBusy(Handle) -> c_int;
    PQgetResult(Handle) -> Handle;
    PQerrorMessage(Handle) -> *const c_char;
    PQresultStatus(Handle) -> c_int;
    PQresultErrorField(Handle, c_int) -> *const c_char;
    PQntuples(Handle) -> c_int;
    PQnfields(Handle) -> c_int;
    PQgetvalue(Handle, c_int, c_int) -> *const c_char;
    PQclear(Handle);
}

/// `PGRES_BAD_RESPONSE`, after which all statuses that a plain query can have are errors.
const FIRST_ERROR: c_int = 5;

extern "C" fn ignore_notice(_: Handle, _: Handle) {}

/// # Safety
/// `text` is null or a C string.
unsafe fn text(text: *const c_char) -> String {
    // SAFETY: the caller vouches for it.
    if text.is_null() { c"" } else { unsafe { CStr::from_ptr(text) } }.to_string_lossy().into()
}

pub struct Client(Handle, &'static Library);

impl Client {
    /// # Safety
    /// `client` is null or a `PGconn`, which lasts as long as the result.
    pub unsafe fn new(client: Handle) -> Option<Self> {
        static LIBRARY: OnceLock<Library> = OnceLock::new();
        // Not `get_or_init(find)`, on which a child that is forked meanwhile would wait for ever.
        let library =
            LIBRARY.get().or_else(|| find().map(|found| LIBRARY.get_or_init(|| found)))?;
        (!client.is_null()).then_some(Self(client, library))
    }

    pub fn state(&self) -> State {
        // SAFETY: the connection is live.
        match unsafe { (self.1.PQtransactionStatus)(self.0) } {
            0 => State::Idle,
            1 => State::Unread,
            2 => State::InTransaction,
            3 => State::Failed,
            _ => State::Closed,
        }
    }

    pub fn endpoint(&self) -> (RawFd, u64) {
        // SAFETY: the connection is live.
        unsafe { ((self.1.PQsocket)(self.0), (self.1.PQbackendPID)(self.0) as u64) }
    }

    pub fn query(self, sql: &str, await_reply: &dyn Fn()) -> Result<Vec<Row>, Failure> {
        let (Self(client, pq), sql) = (self, CString::new(sql).unwrap_or_default());
        let (mut rows, mut failure) = (Vec::new(), None);
        // SAFETY: the connection is live, each result is read before it is cleared, and libpq returns
        // C strings or null. PDO sets no receiver, and libpq's own takes no argument.
        unsafe {
            let broken =
                || Failure { code: String::new(), message: text((pq.PQerrorMessage)(client)) };
            // From PHP 8.4 on, a notice can run the application's code.
            let receiver =
                (pq.PQsetNoticeReceiver)(client, Some(ignore_notice), std::ptr::null_mut());
            let mut is_open = (pq.PQsendQuery)(client, sql.as_ptr()) == 1;
            while is_open {
                if (pq.PQisBusy)(client) == 1 {
                    await_reply();
                    is_open = (pq.PQconsumeInput)(client) == 1;
                    continue;
                }
                let result = (pq.PQgetResult)(client);
                if result.is_null() {
                    break;
                }
                if (pq.PQresultStatus)(result) >= FIRST_ERROR && failure.is_none() {
                    let field = |code: u8| text((pq.PQresultErrorField)(result, code.into()));
                    let from_server = Failure { code: field(b'C'), message: field(b'M') };
                    failure =
                        Some(if from_server.code.is_empty() { broken() } else { from_server });
                }
                let cell = |row, column| text((pq.PQgetvalue)(result, row, column));
                let row =
                    |row| (0..(pq.PQnfields)(result)).map(|column| cell(row, column)).collect();
                rows.extend((0..(pq.PQntuples)(result)).map(row));
                (pq.PQclear)(result);
            }
            (pq.PQsetNoticeReceiver)(client, receiver, std::ptr::null_mut());
            failure.or_else(|| (!is_open).then(broken)).map_or(Ok(rows), Err)
        }
    }
}
