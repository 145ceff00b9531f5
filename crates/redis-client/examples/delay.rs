//! `delay PORT TARGET MICROSECONDS`: a loopback proxy that holds back each reply, for the benchmarks.
//! The tests' proxy is PHP, and would be what they measure.

use std::collections::VecDeque;
use std::io::{Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::num::NonZeroU64;
use std::rc::Rc;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};

/// One direction of one connection.
struct Link {
    from: Rc<TcpStream>,
    to: Rc<TcpStream>,
    is_delayed: bool,
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let numbers = std::env::args().skip(1).map(|it| it.parse()).collect::<Result<Vec<u16>, _>>()?;
    let [port, target, micros] = numbers[..] else {
        return Err("Usage: delay PORT TARGET MICROSECONDS".into());
    };
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port))?;
    rustix::thread::set_current_timer_slack(NonZeroU64::new(1))?;
    let (mut links, mut buffer) = (Vec::<Link>::new(), vec![0; 1 << 16]);
    let mut delayed = VecDeque::<(Instant, Rc<TcpStream>, Vec<u8>)>::new();
    loop {
        let mut sockets =
            Vec::from_iter(links.iter().map(|it| PollFd::new(&it.from, PollFlags::IN)));
        sockets.push(PollFd::new(&listener, PollFlags::IN));
        let pause = delayed.front().map(|(due, ..)| due.saturating_duration_since(Instant::now()));
        poll(&mut sockets, pause.map(Timespec::try_from).transpose()?.as_ref())?;
        let mut ready =
            Vec::from_iter(sockets.iter().map(|it| !it.revents().is_empty())).into_iter();

        // A write that fails is to a side that has closed, which its own link finds.
        links.retain(|link| {
            if ready.next() != Some(true) {
                return true;
            }
            let Ok(size @ 1..) = (&*link.from).read(&mut buffer) else {
                _ = link.to.shutdown(Shutdown::Both);
                return false;
            };
            if link.is_delayed {
                let due = Instant::now() + Duration::from_micros(micros.into());
                delayed.push_back((due, link.to.clone(), buffer[..size].to_vec()));
            } else {
                _ = (&*link.to).write_all(&buffer[..size]);
            }
            true
        });
        let due = delayed.partition_point(|(due, ..)| *due <= Instant::now());
        delayed.drain(..due).for_each(|(_, to, data)| _ = (&*to).write_all(&data));

        if ready.next() == Some(true) {
            let client = Rc::new(listener.accept()?.0);
            let server = Rc::new(TcpStream::connect((Ipv4Addr::LOCALHOST, target))?);
            client.set_nodelay(true)?;
            server.set_nodelay(true)?;
            links.push(Link { from: client.clone(), to: server.clone(), is_delayed: false });
            links.push(Link { from: server, to: client, is_delayed: true });
        }
    }
}
