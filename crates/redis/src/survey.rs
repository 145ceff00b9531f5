//! Looking at Redis without locking: the claims, a page at a time, and the servers' set-up.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::time::Duration;

use contract::claim::{Claim, Mode};
use contract::error::{Result, fail};
use contract::party::Party;
use redis::{Value, cmd};
use redis_client::failure::{Outcome, fields, read};
use redis_client::{Keys, Primary, ScriptCall, Token};

use crate::arguments::Arguments;
use crate::keys::{self, SLOTS};
use crate::{Keyspace, dead, reply, script};

impl Keyspace {
    /// Those that keys under the prefix can be on.
    pub fn primaries(&self) -> Result<Vec<Primary>> {
        let client = self.server.client();
        let is_cluster = client.topology(client.io_deadline())?.is_cluster;
        let indexes = match keys::of_single_index(&self.prefix, is_cluster) {
            Some(keys) => vec![keys],
            None => {
                let first = |slots: Vec<u16>| keys::of_slot_index(&self.prefix, slots[0]);
                self.slots_by_primary()?.into_iter().map(first).collect()
            }
        };
        let examine = |keys: Keys| {
            client.with_node(keys.slot, |node, timeouts| node.describe(&keys.names[0], timeouts))
        };
        indexes.into_iter().map(examine).collect()
    }

    /// The prefixes under which anything is held or awaited on its Redis. It walks all keys, a
    /// thousand at a time.
    pub fn prefixes(&self) -> Result<BTreeSet<Vec<u8>>> {
        let (client, mut prefixes) = (self.server.client(), BTreeSet::new());
        if client.endpoint.is_proxy {
            return Err(fail!(Unsupported, "a proxy has no SCAN"));
        }
        let is_cluster = client.topology(client.io_deadline())?.is_cluster;
        for slots in if is_cluster { self.slots_by_primary()? } else { vec![vec![0]] } {
            let mut cursor = Some(0);
            while let Some(at) = cursor {
                let scan =
                    cmd("SCAN").arg(at).arg(&["MATCH", keys::INDEXES, "COUNT", "1000"]).take();
                let (next, found): (u64, Vec<Vec<u8>>) =
                    client.with_node(slots[0], |node, timeouts| {
                        let sent =
                            node.connection.send(std::slice::from_ref(&scan), Duration::ZERO);
                        read(sent.replies(timeouts)?.pop().unwrap_or(Value::Nil))
                    })?;
                prefixes.extend(found.iter().filter_map(|key| keys::prefix_of_index(key)));
                cursor = (next != 0).then_some(next);
            }
        }
        Ok(prefixes)
    }

    pub(crate) fn survey(&self, claim: &Claim) -> Result<Vec<Party>> {
        let keys = self.keys_of(claim)?;
        let sections = ["name", "wide", "beneath"];
        let listed =
            self.read_sections(&keys, &sections[..2 + usize::from(claim.wide)], &claim.name)?;
        Ok(listed.into_iter().map(|it| it.party).filter(|it| it.claim.overlaps(claim)).collect())
    }

    pub(crate) fn survey_all(&self) -> Result<Vec<Party>> {
        let read = |keys| self.read_sections(keys, &["all"], b"");
        let listed = self.indexes()?.iter().map(read).collect::<Result<Vec<_>>>()?;
        Ok(listed.into_iter().flatten().map(|it| it.party).collect())
    }

    /// Ends the holds of one process, but not its leases or its waits. Returns their claims.
    pub fn release_process(&self, host: &[u8], pid: u32) -> Result<Vec<Claim>> {
        let (client, mut claims) = (self.server.client(), Vec::new());
        for keys in self.indexes()? {
            let mut listed = self.read_sections(&keys, &["all"], b"")?;
            listed.retain(|Listed { party, .. }| {
                party.is_holder
                    && party.process.as_ref().is_some_and(|it| it.host == host && it.pid == pid)
            });
            let tokens =
                Vec::from_iter(BTreeSet::from_iter(listed.iter().filter_map(|it| it.token)));
            let mut ended = HashSet::new();
            for tokens in tokens.chunks(dead::BATCH) {
                let holders = dead::evict(&client, &keys, tokens, None, client.io_deadline())?;
                ended.extend(holders.into_iter().map(|(token, _)| Some(token)));
            }
            claims.extend(
                listed.into_iter().filter(|it| ended.contains(&it.token)).map(|it| it.party.claim),
            );
        }
        Ok(claims)
    }

    /// Without a hash tag a Cluster has an index for each slot in use. Asking for each by name
    /// takes the same time however many other keys there are.
    fn indexes(&self) -> Result<Vec<Keys>> {
        let deadline = self.server.client().io_deadline();
        let is_cluster = self.server.client().topology(deadline)?.is_cluster;
        let mut indexes = Vec::from_iter(keys::of_single_index(&self.prefix, is_cluster));
        for slots in if indexes.is_empty() { self.slots_by_primary()? } else { Vec::new() } {
            for slots in slots.chunks(512) {
                let candidates =
                    || slots.iter().map(|&slot| keys::of_slot_index(&self.prefix, slot));
                let commands: Vec<_> =
                    candidates().map(|keys| cmd("EXISTS").arg(&keys.names[0]).take()).collect();
                let found = self.server.client().with_node(slots[0], |node, timeouts| {
                    node.connection.send(&commands, Duration::ZERO).replies(timeouts)
                })?;
                // After an error, the script's own call will follow the slot or say what is wrong.
                indexes.extend(
                    candidates()
                        .zip(found)
                        .filter(|(_, found)| *found != Value::Int(0))
                        .map(|(keys, _)| keys),
                );
            }
        }
        Ok(indexes)
    }

    fn slots_by_primary(&self) -> Result<Vec<Vec<u16>>> {
        let client = self.server.client();
        let deadline = client.io_deadline();
        let topology = client.topology(deadline)?;
        let mut seen = HashSet::new();
        let slots_of =
            |primary| (0..SLOTS).filter(|&slot| topology.primary(slot) == Some(primary)).collect();
        let slots = topology.addresses().filter(|&primary| seen.insert(primary)).map(slots_of);
        Ok(slots.filter(|slots: &Vec<_>| !slots.is_empty()).collect())
    }

    fn read_sections(&self, keys: &Keys, sections: &[&str], name: &[u8]) -> Result<Vec<Listed>> {
        let (mut parties, mut seen) = (Vec::new(), HashSet::new());
        let client = self.server.client();
        for &section in sections {
            let mut cursor = Some(Vec::new());
            while let Some(after) = cursor {
                let arguments = Arguments::default()
                    .with("section", section)
                    .with("name", name)
                    .with("after", &*after);
                let mut call =
                    ScriptCall::new(&script::LIST, keys.clone(), Token::default(), arguments);
                let deadline = client.io_deadline();
                let reply = client.run(&mut call, deadline)?.value;
                let page;
                (cursor, page) = parse_page(reply)?;
                // A request that was renewed between two pages can be on both.
                let is_new = |it: &Listed| seen.insert((it.token, it.party.claim.hash));
                parties.extend(page.into_iter().filter(is_new));
            }
        }
        Ok(show_cohorts(parties))
    }
}

/// The script's `COHORT`.
const COHORT: Mode = Mode(1_000_001);

/// One claim of a request, as the script lists it.
struct Listed {
    /// `None` for another program's key.
    token: Option<Token>,
    party: Party,
    /// Its arrival and the time since, if it has queued.
    arrival: (u64, Duration),
}

/// Of a cohort, the member with the first fence holds, and the others wait.
fn show_cohorts(mut listed: Vec<Listed>) -> Vec<Listed> {
    let mut first_fences = HashMap::new();
    for Listed { party, .. } in listed.iter().filter(|it| it.party.claim.mode == COHORT) {
        let first = first_fences.entry(party.claim.hash).or_insert(party.serial);
        *first = party.serial.min(*first);
    }
    for Listed { party, arrival, .. } in
        listed.iter_mut().filter(|it| it.party.claim.mode == COHORT)
    {
        party.claim.mode = Mode::EXCLUSIVE;
        if first_fences[&party.claim.hash] != party.serial {
            (party.is_holder, party.serial, party.time_left) = (false, arrival.0, None);
            party.process.iter_mut().for_each(|process| process.time = Some(arrival.1));
        }
    }
    listed
}

/// The next cursor, and the claims.
fn parse_page(reply: Value) -> Outcome<(Option<Vec<u8>>, Vec<Listed>)> {
    let mut next = fields(reply)?;
    let cursor = read(next())?;
    let parse = |entry| {
        let mut next = fields(entry)?;
        let (token, name) = (reply::parse_token(next())?, read::<Vec<u8>>(next())?);
        let claim = Claim::new(&name, Mode(read(next())?));
        let claim = Claim { wide: read(next())?, ..claim };
        let (is_holder, serial) = (read(next())?, read(next())?);
        let time_left = read::<Option<u64>>(next())?.map(Duration::from_millis);
        let process = reply::parse_process(next())?;
        let mut number = || read::<Option<u64>>(next()).map(Option::unwrap_or_default);
        let arrival = (number()?, Duration::from_millis(number()?));
        let (is_lease, blocked_by) = (number()? == 1, None);
        let party = Party { claim, is_holder, serial, time_left, process, is_lease, blocked_by };
        Ok(Listed { token, party, arrival })
    };
    Ok((cursor, read::<Vec<Value>>(next())?.into_iter().map(parse).collect::<Outcome<_>>()?))
}
