//! A connection of mysqlnd, through `shim/mysqlnd.c`.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::os::fd::RawFd;

use baton_sql::{Failure, Row, State};

#[repr(C)]
struct Status {
    state: u32,
    socket: c_int,
    session: u64,
}

#[repr(C)]
struct Reader<'a, 'b> {
    context: &'a mut Reply<'b>,
    await_reply: extern "C" fn(&mut Reply),
    add_cell: unsafe extern "C" fn(&mut Reply, c_uint, *const c_char),
    fail: unsafe extern "C" fn(&mut Reply, c_uint, *const c_char),
}

unsafe extern "C" {
    fn baton_mysql_describe(client: *mut c_void) -> Status;
    fn baton_mysql_query(client: *mut c_void, sql: *const u8, length: usize, reader: *mut c_void);
}

const STATES: [State; 4] = [State::Closed, State::Idle, State::InTransaction, State::Unread];

struct Reply<'a> {
    await_reply: &'a dyn Fn(),
    rows: Result<Vec<Row>, Failure>,
}

extern "C" fn await_reply(reply: &mut Reply) {
    (reply.await_reply)();
}

unsafe extern "C" fn add_cell(reply: &mut Reply, column: c_uint, text: *const c_char) {
    let Ok(rows) = &mut reply.rows else { return };
    rows.extend((column == 0).then(Row::new));
    // SAFETY: the shim passes a C string.
    let text = unsafe { CStr::from_ptr(text) }.to_string_lossy().into();
    rows.last_mut().into_iter().zip([text]).for_each(|(row, text)| row.push(text));
}

unsafe extern "C" fn fail(reply: &mut Reply, number: c_uint, message: *const c_char) {
    // SAFETY: the shim passes a C string.
    let message = unsafe { CStr::from_ptr(message) }.to_string_lossy().into();
    reply.rows = Err(Failure { code: number.to_string(), message });
}

pub struct Client(*mut c_void, Status);

impl Client {
    /// # Safety
    /// `client` is null or a `MYSQLND`, which lasts as long as the result.
    pub unsafe fn new(client: *mut c_void) -> Option<Self> {
        // SAFETY: the caller vouches for it.
        let status = (!client.is_null()).then(|| unsafe { baton_mysql_describe(client) })?;
        ((status.state as usize) < STATES.len()).then_some(Self(client, status))
    }

    pub fn state(&self) -> State {
        STATES[self.1.state as usize]
    }

    pub fn endpoint(&self) -> (RawFd, u64) {
        (self.1.socket, self.1.session)
    }

    pub fn query(self, sql: &str, wait: &dyn Fn()) -> Result<Vec<Row>, Failure> {
        let mut reply = Reply { await_reply: wait, rows: Ok(Vec::new()) };
        let mut reader = Reader { context: &mut reply, await_reply, add_cell, fail };
        // SAFETY: the connection is live. The shim passes `context` to one callback at a time, and
        // lets no fatal error out.
        unsafe { baton_mysql_query(self.0, sql.as_ptr(), sql.len(), (&raw mut reader).cast()) };
        reply.rows
    }
}
